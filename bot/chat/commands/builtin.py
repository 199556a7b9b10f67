"""Lists the commands that every bot has, and serves `/help` and `/whoami`."""

from collections.abc import Iterable, Sequence

from trunkline.bindings.roles import reaches
from trunkline.bot.chat.commands.bindings import BindingCommands
from trunkline.bot.chat.commands.decisions import DecisionCommands
from trunkline.bot.chat.commands.people import AccessCommands
from trunkline.bot.chat.commands.session import OnRetry, SessionCommands, UndoCommands
from trunkline.bot.chat.commands.spending import SpendingCommands
from trunkline.bot.engine.posts import Post
from trunkline.bot.services.commands import Command, CommandCall
from trunkline.bot.services.services import Services


class BuiltInCommands:
    def __init__(self, services: Services, on_retry: Sequence[OnRetry] = ()) -> None:
        self._registry = services.commands
        self._first = (
            *BindingCommands(services).commands,
            *SessionCommands(services).commands,
            *UndoCommands(services, on_retry).commands,
            *DecisionCommands(services).commands,
        )
        self._last = (
            *SpendingCommands(services).commands,
            *AccessCommands(services).commands,
            Command(name="whoami", description="Show your ID and role", run=_whoami, shows=True),
            Command(
                name="help",
                description="List the commands",
                run=self._help,
                aliases=("start",),  # a platform may send it when somebody first opens a chat
                shows=True,
            ),
        )

    def register(self, of_features: Iterable[Command]) -> None:
        """Fill the bot's registry, with the features' commands in their place in `/help`."""
        self._registry.add([*self._first, *of_features, *self._last])

    async def _help(self, call: CommandCall) -> Post:
        role = await call.access.role(call.origin)
        lines = [
            f"- `{f'/{command.name} {command.usage}'.strip()}`: {command.description}"
            for command in self._registry.commands
            if reaches(role, command.role)
        ]
        levels = (
            "-u is this user, -t this thread, -c this channel and -g global; else this session."
        )
        mention = "Where a slash command does not work, mention me and write `!model` or `/model`."
        return Post(text="\n".join([*lines, "", f"Levels: {levels}", mention]))


async def _whoami(call: CommandCall) -> str:
    origin = call.origin
    role = await call.access.role(origin)
    lines = [f"You: {origin.person}", f"Role here: {role}", f"Conversation: {origin.conversation}"]
    if origin.place and origin.place.group:
        lines.append(f"Group: {origin.place.group}")
    return "\n".join(lines)
