"""What an approval or a question looks like in a chat. Pure."""

import json

from trunkline.adapters.markdown import code_block, escape
from trunkline.adapters.messages import Button
from trunkline.agents.log.entries import Ask
from trunkline.bot.config.tables import Approver
from trunkline.bot.engine.posts import Post, plain

CARD_CHARACTERS = 1200
"""With the words around it, a call of this size is one message on every platform."""

DECIDERS: dict[Approver, str] = {
    "admin": "an admin",
    "owner": "an owner",
    "requester": "the person who asked",
    "second_admin": "an admin other than the person who asked",
}


def is_confirmation(ask: Ask) -> bool:
    """Whether a tool asks before it acts in a person's name."""
    return ask.type == "question" and ask.tool != "question"


def open_card(ask: Ask, requester: str, by: Approver, *, direct: bool) -> Post:
    if ask.type == "question":
        options = ((number, text) for number, text in enumerate(ask.options, 1) if text.strip())
        buttons = tuple(Button(text, f"/answer {ask.id} #{number}") for number, text in options)
        # Once a second person has spoken in a thread, only a mention reaches the bot.
        how = "Reply" if direct else "Mention me"
        hint = f"{how} with your answer, or use `/answer {ask.id} …`."
    else:
        buttons = (Button("Approve", f"/approve {ask.id}"), Button("Deny", f"/deny {ask.id}"))
        hint = f"It needs {DECIDERS[by]}: `/approve {ask.id}` or `/deny {ask.id}`."
    body = _body(ask, requester)
    return Post(text=f"{body.text}\n\n{hint}", buttons=buttons, file=body.file)


def closed_card(ask: Ask, requester: str, outcome: str) -> Post:
    """The card as it stays: the same words, and no buttons."""
    return Post(text=f"{_body(ask, requester).text}\n\n{escape(outcome)}")


def _body(ask: Ask, requester: str) -> Post:
    if ask.type == "question":
        # As Markdown, it could hide the lines around it or pass for an approval's card.
        title = "Confirmation" if is_confirmation(ask) else "Question"
        text = _spelt_out(ask.question) if is_confirmation(ask) else ask.question
        return Post(text=f"**{title}** for {escape(requester)}\n\n{plain(text).text}")
    heading = (
        f"**Approval:** {escape(ask.agent)} wants to run **{escape(ask.tool)}** "
        f"for {escape(requester)}, in {escape(ask.cwd)}"
    )
    call, name = _exact_call(ask), f"call-{ask.id}.json"
    if len(call) <= CARD_CHARACTERS:
        return Post(text=f"{heading}\n{code_block(call, 'json')}")
    note = f"The call is too long for this card. All of it comes just before, as `{name}`."
    return Post(text=f"{heading}\n{note}", file=(name, call))


def _exact_call(ask: Ask) -> str:
    """The arguments as the tool will get them, with anything invisible spelt out."""
    text = json.dumps(json.loads(ask.arguments.strip() or "{}"), indent=2, ensure_ascii=False)
    return _spelt_out(text)


def _spelt_out(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
