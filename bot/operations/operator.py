"""What every command needs in order to act as an owner from a shell."""

import asyncio
import fcntl
import os
import pwd
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trunkline.bindings.delivery import person_id
from trunkline.bindings.kinds import AGENT, MODEL
from trunkline.bindings.levels import Position
from trunkline.bot.app.assembly import assemble, load_config, make_private
from trunkline.bot.app.process import log_to_stderr
from trunkline.bot.app.runtime import announce_model
from trunkline.bot.config.load import TERMINAL, Config
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.approvals import ApprovalRequest
from trunkline.bot.services.binding_editor import Change
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Write


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container may run as a number with no account
        return str(os.getuid())


def operator(conversation: str = "shell") -> Origin:
    person = person_id(TERMINAL, user_name())
    return Origin(conversation=conversation, person=person, key=uuid.uuid4().hex, operator=True)


def configure(file: Path | None) -> Config:
    config = load_config(file)
    log_to_stderr(config, service=False)
    return config


def administer(file: Path | None, act: Callable[[Services], Awaitable[None]]) -> None:
    async def with_parts(config: Config) -> None:
        async with assemble(config) as parts:
            await act(parts)

    asyncio.run(with_parts(configure(file)))


@contextmanager
def alone_in(config: Config, conversation: str) -> Iterator[bool]:
    """Whether no other `run` or `chat` has the conversation. It is ours until the block ends."""
    make_private(config)
    # Each conversation locks one byte of the same empty file, so nothing is left to clear up.
    byte = int(digest(conversation)[:15], 16)
    with (config.data_dir / "conversations.lock").open("wb") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            ours = True
        except (BlockingIOError, PermissionError):
            ours = False
        yield ours


async def waiting_in(parts: Services, conversation: str) -> list[ApprovalRequest]:
    waiting = await parts.approvals.waiting()
    return [request for request in waiting if request.origin.conversation == conversation]


async def bind_session(
    parts: Services, origin: Origin, position: Position, *, agent: str | None, model: str | None
) -> None:
    """Apply `--agent` and `--model`, both or neither, once the model has proved usable."""
    now = await parts.choices.at(position, origin.options)
    writes: list[Write] = []
    for kind, typed in ((AGENT, agent), (MODEL, model)):
        if typed:
            change = Change(kind=kind, level="session", typed=typed.strip())
            planned = await parts.changes.plan(origin, now, change)
            writes += planned.writes
            now = parts.choices.rebound(now, planned.bindings, origin.options)
    # An earlier choice is not tried here: if it fails, /model must still be there to undo it.
    if writes or now.model == parts.choices.default_model:
        await announce_model(parts, now.model)
    if writes:
        await parts.store.commit(writes)
