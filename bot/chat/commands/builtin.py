"""The commands that every bot has, in the order of `/help`."""

from trunkline.bot.chat.commands import about, bindings, decisions, people, session, spending, undo
from trunkline.bot.features import memory
from trunkline.bot.features.schedules import command

BUILT_IN = (
    *bindings.COMMANDS,
    *session.COMMANDS,
    *undo.COMMANDS,
    *decisions.COMMANDS,
    *command.COMMANDS,
    *memory.COMMANDS,
    *spending.COMMANDS,
    *people.COMMANDS,
    *about.COMMANDS,
)
