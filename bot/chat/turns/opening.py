"""A person's message, with its files and its context, becomes the entry that opens a turn."""

from trunkline.agents.log.entries import Warned
from trunkline.agents.turn import Turn
from trunkline.bot.chat.inbound.threads import rewind_cursor
from trunkline.bot.chat.turns import attachments
from trunkline.bot.chat.turns.context import Context, read_context
from trunkline.bot.chat.turns.host import TurnHost
from trunkline.bot.engine.work import WEEK, Message
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.hooks.pending_notifications import tell_untold
from trunkline.bot.features.memory import recall
from trunkline.bot.features.titles import entitle, first_words
from trunkline.bot.services.sessions.stored import LAST_TURNS
from trunkline.bot.store.writes import Put

_CALLED = "(They called you by name, and said nothing more.)"
_FORWARDED = "(They passed that message on to you, and added nothing.)"


async def open_turn(turn: Turn, host: TurnHost, message: Message) -> str:
    """Returns the session's title if this is its first message."""
    parts, origin, session = host.parts, host.origin, turn.journal.log.id
    platform, place, said = parts.platforms.get(origin.adapter), origin.place, message.text
    tables = parts.config.tables
    context = [
        await recall(host.job, origin, turn.state),
        await tell_untold(host.job, tables.hooks, origin, tables.bot.timezone),
        message.context,
    ]
    read = Context()
    if platform and place:
        await platform.until_connected()
        said = await platform.adapter.readable(place, said)
        read = await read_context(platform.adapter, place, message, turn)
        context += map(parts.kit.redact, read.sections)
        context += (f"[{warning}]" for warning in read.warnings)
    attached = await attachments.fetch(message.attachments, platform, turn.seat.models[0].info)
    text = "\n\n".join(filter(None, [said, *map(parts.kit.redact, attached.texts)]))
    if not (text or attached.files):
        if attached.warnings:
            raise BadCommand(" ".join(attached.warnings))
        forwarded = (message.replied_to or message.context) and place and place.direct
        text = _FORWARDED if forwarded else _CALLED
    shared = place and not (place.direct or origin.delivery.user)
    speaker = await parts.access.name(origin) if shared else ""
    names = ", ".join(each.name for each in message.attachments)
    topic = "" if turn.state.history else message.title or said or names
    if topic:
        host.job.add(*entitle(parts, origin, session, topic))
    turn.begin(
        "\n\n".join([text, *(f"[{warning}]" for warning in attached.warnings)]),
        media=(*message.media, *turn.keep(attached.files)),
        speaker=speaker,
        key=origin.key,
        context="\n\n".join(filter(None, context)),
    )
    for warning in (*read.warnings, *attached.warnings):
        turn.record(Warned(text=warning))
    if read.unread:
        host.job.add(*rewind_cursor(origin, message))
    host.job.add(Put(LAST_TURNS + session, origin.key.encode(), WEEK))
    return first_words(topic)
