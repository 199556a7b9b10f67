"""Turns the press of a button into a command at the inbox, and says how that came out."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from trunkline.agents.result import Result
from trunkline.bindings.delivery import DeliveryId, SessionId, user_of
from trunkline.bindings.errors import BindingError
from trunkline.bindings.values import value_class
from trunkline.bot.chat.inbound.admission import Admission
from trunkline.bot.engine.posts import UNDELIVERED_POSTS
from trunkline.bot.engine.work import CommandLine, Origin, workflow_of
from trunkline.bot.errors import BadCommand, Conflict, Refused
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.features.dashboard.passes import ACTS, Act
from trunkline.bot.features.dashboard.places import Places, chat_at, chat_of
from trunkline.bot.features.dashboard.viewer import Viewer
from trunkline.bot.features.dashboard.waiting import may_stop, reply_sight, request_sight
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.operations.submitting import unfinished
from trunkline.bot.operations.web_access import hashed
from trunkline.bot.services.approvals.requests import SETTLED, WAITING
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import is_lane_of
from trunkline.bot.services.workflows import WORKFLOWS

_LOOKS = 40
"""How often a press looks for its answer, 50 ms apart, before it leaves that to its page."""


class Gone(BadCommand):
    """Says the same of what does not exist and of what the person may not see."""

    def __init__(self) -> None:
        super().__init__("That is no longer waiting or running, so nothing was done.")


@value_class
class Stoppable:
    """Describes the Stop button of a session's page."""

    action: str
    id: str
    turn: str = ""


class Actions:
    def __init__(self, services: Services, places: Places) -> None:
        self._admission = Admission(services)
        self._approvals = services.approvals
        self._commands = services.commands
        self._names = services.names
        self._places = places
        self._reader = SessionReader(services)
        self._sessions = services.sessions
        self._store = services.store

    async def press(self, viewer: Viewer, form: Mapping[str, str]) -> str:
        """Queue what a form asks for, once however often it is sent. Return its outcome's key."""
        if not viewer.origin:
            raise Refused("The shared token only reads. To act, sign in with /dashboard in a chat.")
        if not all(form.get(name, "").isprintable() for name in ("id", "turn")):
            raise Gone
        key = hashed(repr((viewer.person, sorted(form.items()))))[:32]
        try:
            await self._queue(viewer, viewer.origin, form, key)
        except (Gone, Conflict):
            if not await ACTS.get(self._store, key):  # or else the first of two clicks did it
                raise
        for _ in range(_LOOKS):
            if (act := await ACTS.get(self._store, key)) and await self._result(act, key):
                break
            await asyncio.sleep(0.05)
        return key

    async def page(self, asked: Parameters) -> dict[str, object]:
        key = asked.key("key")
        act = await ACTS.get(self._store, key)
        if not act or act.origin.person != asked.viewer.person:
            raise BadCommand("There is no such action of yours. Outcomes are kept for a day.")
        result = await self._result(act, key)
        text = (result.text or result.reason) if result else ""
        if result and act.ask and not text:  # in a chat, the card says it
            counted = "Your approval is counted. Others must approve too."
            text = await SETTLED.get(self._store, act.ask) or counted
        for id, name in (await self._names.of(set(self._names.ids_in(text)))).items():
            text = text.replace(id, name)
        return {"act": act, "status": result.status if result else "", "text": text}

    async def stoppable(self, asked: Parameters) -> Stoppable | None:
        """Find what the viewer could stop on a session's page."""
        viewer = asked.viewer
        if not viewer.origin:
            return None
        with suppress(BadCommand, BindingError):  # the page says what is wrong with its ID
            session = await self._reader.find(asked.text("id"), must_exist=True)
            if id := workflow_of(str(session)):
                workflow = await WORKFLOWS.get(self._store, id)
                if workflow and await may_stop(viewer, workflow):
                    return Stoppable("stop-workflow", id)
            elif session.delivery.user in (None, user_of(viewer.origin.person)):
                for turn in (await self._turns(session))[:1]:
                    if await viewer.is_in(chat_at(turn)):
                        return Stoppable("stop", str(session), turn.key)
        return None

    async def _queue(self, viewer: Viewer, me: Origin, form: Mapping[str, str], key: str) -> None:
        action, id = form.get("action", ""), form.get("id", "")
        name = turn = ask = session = ""
        match action:
            case "approve" | "deny":
                name, words, ask = action, id, id
                origin = await self._at_card(viewer, me, id)
            case "stop":
                name, words, session, turn = "stop", "", id, form.get("turn", "")
                origin = await self._at_turn(me, id, turn)
            case "stop-workflow":
                workflow = await WORKFLOWS.get(self._store, id)
                if not (workflow and await may_stop(viewer, workflow)):
                    raise Gone
                name, words, session = "stop", workflow.id, id
                origin = await self._at_first(me, [workflow.origin]) or me
            case "resend" | "dismiss":
                name, words = "undelivered", f"{action} {id}"
                origin = await self._at_reply(viewer, me, id)
            case _:
                raise BadCommand("That is not an action of this dashboard.")
        if not (command := self._commands.find(name)) or name in self._commands.replaced:
            raise BadCommand(f"That needs the built-in /{name}, which this bot does not have.")
        reason = form.get("reason", "") if action == "deny" else ""
        arguments = f"{words} {reason}".strip()
        line = CommandLine(
            name=name, arguments=arguments, private=command.secret, away=True, turn=turn
        )
        origin = replace(origin, key=f"dashboard:{key}", collect=(key, ACTS.ttl))
        act = Act(origin=origin, command=f"/{name} {words}".strip(), ask=ask, session=session)
        row = audited(origin, "dashboard", act.command)
        await self._admission.admit(
            origin, line, ACTS.absent(key), ACTS.put(key, act), row, rate_limited=True
        )

    async def _at_card(self, viewer: Viewer, me: Origin, id: str) -> Origin:
        request = await WAITING.get(self._store, id)
        if not request or await request_sight(viewer, request) == "nothing":
            raise Gone
        if origin := await self._at_first(me, [*request.places, request.origin]):
            return origin
        refusal = "That request can be decided only by someone who is where its card is."
        await self._store.commit([audited(me, "refuse", f"{id}: {refusal}")])
        raise Refused(refusal)

    async def _at_turn(self, me: Origin, session: str, key: str) -> Origin:
        id = SessionId.parse(session)
        origin = await self._at_first(
            me, [each for each in await self._turns(id) if each.key == key]
        )
        if not origin or origin.conversation != id.conversation:
            raise Gone
        return origin

    async def _at_reply(self, viewer: Viewer, me: Origin, key: str) -> Origin:
        """Stand where a reply was going. If that is gone, its person or an owner can still act."""
        reply = await UNDELIVERED_POSTS.get(self._store, key)
        if not reply or await reply_sight(viewer, reply) == "nothing":
            raise Gone
        chat = chat_of(reply.adapter, reply.place)
        return await self._at(me, chat, chat, reply.place.former) or me

    async def _at_first(self, me: Origin, candidates: Sequence[Origin]) -> Origin | None:
        for there in candidates:
            former = there.place.former if there.place else None
            if origin := await self._at(me, chat_at(there), there.delivery, former):
                return origin
        return None

    async def _at(
        self, me: Origin, chat: DeliveryId, conversation: DeliveryId, former: str | None
    ) -> Origin | None:
        """Make the origin that a command would have if the person typed it there, if they can."""
        if not (place := await self._places.enter(me, chat)):
            return None
        own = replace(conversation, user=conversation.user and user_of(me.person))
        return replace(me, conversation=str(own), place=replace(place, former=former))

    async def _turns(self, session: SessionId) -> list[Origin]:
        """List the origins of a session's turns: those that run, then those that wait."""
        conversation = session.conversation
        if session != SessionId(session.delivery, await self._sessions.current(conversation)):
            return []
        running = [
            (queued.item.lane != conversation, work.origin)
            for queued, work in await unfinished(self._store, conversation)
            if queued.item.queue == "turn" and (queued.begun or not queued.item.gate)
            if is_lane_of(conversation, queued.item.lane)
        ]
        waiting = [
            each.origin
            for each in await self._approvals.waiting()
            if not each.held and SessionId.parse(each.session).root == session
        ]
        return [origin for _, origin in sorted(running, key=lambda pair: pair[0])] + waiting

    async def _result(self, act: Act, key: str) -> Result | None:
        stored = await self._sessions.result(act.origin.conversation, key)
        return stored.result if stored else None
