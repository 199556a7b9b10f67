"""From the ID that an operator typed to the session that it means."""

from trunkline.adapters.platforms import PLATFORMS, spell_id
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import BindingError, nearest
from trunkline.bindings.levels import Position
from trunkline.bot.config.load import TERMINAL
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import SUMMARIES

_MAX_ID = 500
_FORMS = "Write a session ID (slack:C01@2), a delivery ID (slack:C01) or a plain name (nightly)."


class NoSuchSession(BadCommand):
    """The ID is well formed, and nothing is stored under it."""


async def find_session(parts: Services, typed: str, *, must_exist: bool) -> SessionId:
    """A delivery ID or a plain name means that conversation's current session.

    A session exists once it has a log, or a message that waits for it. Without `must_exist`, a
    conversation's current session is returned even if it has neither; no other can be created.
    """
    typed = spell_id(typed.strip(), parts.config.adapters)
    if not 0 < len(typed) <= _MAX_ID or not typed.isprintable():
        raise BindingError(f"An ID has 1 to {_MAX_ID} printable characters. {_FORMS}")
    position = Position.parse(typed)
    if not position.delivery:
        raise BindingError(f"{typed} names a binding level. {_FORMS}")
    delivery = position.delivery
    current = SessionId(delivery, await parts.sessions.current(str(delivery)))
    session = current
    if position.session:
        session = SessionId(delivery, position.session, SessionId.parse(typed).path)
    if await parts.sessions.summary(str(session)):
        return session
    if session == current and await _has_waiting_turn(parts, str(delivery)):
        return session
    known = [*(parts.config.adapters or PLATFORMS), TERMINAL]
    if delivery.adapter and delivery.adapter not in known:
        hint = nearest(delivery.adapter, known)
        raise BindingError(f"There is no adapter {delivery.adapter}. {hint}")
    if session == current and not must_exist:
        return session
    raise NoSuchSession(f"There is no session {session}. {await _hint(parts, session)}")


async def _has_waiting_turn(parts: Services, conversation: str) -> bool:
    return any(each.item.queue == "turn" for each in await parts.store.queued(conversation))


async def _hint(parts: Services, session: SessionId) -> str:
    if keys := await parts.store.scan(f"{SUMMARIES}{session.delivery}@"):
        return nearest(str(session), (key.removeprefix(SUMMARIES.prefix) for key in keys))
    return "`trunkline session list` shows those there are. Letter case matters in an ID."
