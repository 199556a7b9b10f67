"""`/help` and `/whoami`."""

from trunkline.bindings.roles import reaches
from trunkline.bot.engine.posts import Post
from trunkline.bot.services.commands import Command, CommandCall


async def _help(call: CommandCall) -> Post:
    role = await call.parts.access.role(call.origin)
    lines = [
        f"- `{f'/{command.name} {command.usage}'.strip()}`: {command.description}"
        for command in call.registry.commands
        if reaches(role, command.role)
    ]
    levels = "-u is this user, -t this thread, -c this channel and -g global; else this session."
    mention = "Where a slash command does not work, mention me and write `!model` or `/model`."
    return Post(text="\n".join([*lines, "", f"Levels: {levels}", mention]))


async def _whoami(call: CommandCall) -> str:
    origin = call.origin
    role = await call.parts.access.role(origin)
    lines = [f"You: {origin.person}", f"Role here: {role}", f"Conversation: {origin.conversation}"]
    if origin.place and origin.place.group:
        lines.append(f"Group: {origin.place.group}")
    return "\n".join(lines)


COMMANDS = (
    Command(name="whoami", description="Show your ID and role", run=_whoami, shows=True),
    # Telegram sends /start when somebody first opens a chat with a bot.
    Command(
        name="help", description="List the commands", run=_help, aliases=("start",), shows=True
    ),
)
