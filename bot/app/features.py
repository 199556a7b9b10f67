"""Lists the features, each of which is a module of `trunkline.bot.features`.

A bot has every feature that is on this list, and works without any of them. `/help` shows their
commands in this order, and the model reads their context in it.
"""

FEATURES: tuple[str, ...] = (
    "schedules",
    "memory",
    "hooks",
    "titles",
    "files",
    "channels",
    "search",
    "voice",
    "connections",
    "usage",
    "undelivered",
    "feedback",
    "shell",
    "replay",
    "monitoring",
    "api",
    "dashboard",
)
