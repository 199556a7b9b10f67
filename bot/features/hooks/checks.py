"""Checking at the start what a hook would otherwise find out in the middle of an incident."""

import re

from trunkline.agents.toolbox import check_tool_names
from trunkline.agents.turn import Toolkit
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import BindingError, nearest
from trunkline.bindings.kinds import AGENT
from trunkline.bindings.roles import reaches
from trunkline.bot.config.load import Config
from trunkline.bot.features.hooks.settings import HOOK
from trunkline.bot.services.binding_reader import BindingReader


def check_hooks(config: Config, choices: BindingReader, kit: Toolkit) -> None:
    for name, hook in config.tables.hooks.items():
        key = f"hooks.{name}"
        if not re.fullmatch(r"[a-z0-9_-]{1,40}", name):
            raise config.error(key, "name it with up to 40 small letters, digits, _ and -.")
        if not config.tables.http:
            fix = f'/hooks/{name} needs a port. Add [http] with listen = "127.0.0.1:8080".'
            raise config.error(key, fix)
        adapter = DeliveryId.parse(hook.to).adapter
        if config.adapters and adapter not in config.adapters:
            hint = nearest(adapter, config.adapters)
            raise config.error(f"{key}.to", f"there is no adapter {adapter}. {hint}")
        servers = [server.lower() for server in config.tables.mcp]
        check_tool_names(hook.tools or (), kit, f"{config.source}: {key}.tools", servers)
        if not hook.agent:
            continue
        try:
            needed = choices.role(AGENT, choices.canonical(AGENT, hook.agent))
        except BindingError as error:
            raise config.error(f"{key}.agent", str(error)) from None
        if not reaches(hook.role, needed) and HOOK + name not in config.owners:
            fix = f'the agent {hook.agent} needs the role {needed}. Set role = "{needed}".'
            raise config.error(f"{key}.role", fix)
