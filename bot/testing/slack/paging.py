"""How the stand-in Slack pages through a channel or a thread."""

from trunkline.bot.testing.slack.workspace import TRUE, Json, Refusal, Workspace


def page_of_history(workspace: Workspace, call: Json) -> Json:
    messages = _in_range(workspace.messages(call["channel"]), call)
    return _page([m for m in reversed(messages) if _is_in_the_channel(m)], call)


def page_of_replies(workspace: Workspace, call: Json) -> Json:
    """The root comes first on every page, whatever the range."""
    messages, root = workspace.messages(call["channel"]), call["ts"]
    if root not in messages:
        raise Refusal("thread_not_found")
    page = _page(
        [m for m in _in_range(messages, call) if m.get("thread_ts") == root != m["ts"]], call
    )
    return page | {"messages": [_shown(messages[root], call), *page["messages"]]}


def _is_in_the_channel(message: Json) -> bool:
    is_reply = message.get("thread_ts", message["ts"]) != message["ts"]
    return not is_reply or message.get("subtype") == "thread_broadcast"


def _in_range(messages: dict[str, Json], call: Json) -> list[Json]:
    oldest, latest = float(call.get("oldest", 0)), float(call.get("latest", "inf"))
    return [message for ts, message in messages.items() if oldest < float(ts) < latest]


def _page(messages: list[Json], call: Json) -> Json:
    """A cursor names the next message, so that new ones do not shift the pages."""
    stamps = [message["ts"] for message in messages]
    if call.get("cursor") and call["cursor"] not in stamps:
        raise Refusal("invalid_cursor", blameless=True)
    start = stamps.index(call["cursor"]) if call.get("cursor") else 0
    end = start + min(int(call.get("limit", 100)), 999)
    page = [_shown(message, call) for message in messages[start:end]]
    more = end < len(messages)
    cursor = {"next_cursor": stamps[end] if more else ""}
    return {"messages": page, "has_more": more, "response_metadata": cursor}


def _shown(message: Json, call: Json) -> Json:
    if "metadata" in message and call.get("include_all_metadata") not in TRUE:
        return message | {"metadata": {"event_type": message["metadata"]["event_type"]}}
    return message
