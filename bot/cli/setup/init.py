"""`trunkline init`: the text of a first config, and what to do once it is written."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from trunkline.adapters.platforms import PLATFORMS
from trunkline.agents.models.providers import BUILT_IN
from trunkline.bindings.errors import ConfigError
from trunkline.bot.cli.setup.questions import DAILY_DOLLARS, Answers, Flags, gather, prompt
from trunkline.bot.cli.setup.variables import TOKENS, export
from trunkline.bot.config.load import config_path
from trunkline.bot.services.budgets.meter import no_price

_MAKE_THE_BOT = {
    "slack": "Run `trunkline manifest slack`, make an app from it, and install the app.",
    "discord": "At https://discord.com/developers/applications, make an application. On its Bot "
    "page, Message Content Intent is optional: without it, the bot reads only mentions and direct "
    "messages.",
    "telegram": "Send /newbot to @BotFather. For groups, also /setprivacy: Disable.",
}


def init(file: Path | None, flags: Flags, *, yes: bool, force: bool) -> None:
    path, asking = config_path(file), not yes and bool(sys.stdin) and sys.stdin.isatty()
    if os.path.lexists(path) and not force:
        force = asking and prompt(f"{path} exists. Replace it? (y/n)", "n").lower() in ("y", "yes")
        if not force:
            raise ConfigError(f"{path} exists, and is left as it is. --force replaces it.")
    answers = gather(flags, asking=asking)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if force else "x", encoding="utf-8") as config:
            config.writelines(f"{line}\n" for line in _lines(answers))
    except OSError as error:
        fix = "Choose another place with --config."
        raise ConfigError(f"{path} cannot be written: {error.strerror}. {fix}") from None
    print(f"Wrote {path}. Next:", file=sys.stderr)
    flag = "" if path == Path("config.toml") else f" --config {shlex.quote(str(path))}"
    for number, step in enumerate(_steps(answers, flag), 1):
        print(f"{number:3}. {step}", file=sys.stderr)


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _own_key(provider: str) -> str:
    return f"{provider.upper().replace('-', '_')}_API_KEY"


def _lines(answers: Answers) -> Iterator[str]:
    yield "# Trunkline's config. ${NAME} reads an environment variable, so it holds no secret."
    yield "# `trunkline doctor` checks it."
    yield "\n[bot]"
    if answers.model:
        yield f"model = {_toml(answers.model)}"
    else:
        yield "# Default: a model of the first provider that has a key, else a tiny local one."
        yield f'# model = "anthropic/{BUILT_IN["anthropic"].pick}"'
    yield 'data_dir = "data"'
    yield 'workspace = "workspace"'
    yield "\n[access]"
    yield '# Such as "telegram:42". The bot tells a stranger their ID.'
    yield f"owners = {_toml(answers.owners)}"
    for platform in answers.platforms:
        yield from _adapter(platform, answers.allow)
    yield from _provider(answers)
    if not answers.priced:
        yield "\n# A budget needs this model's price, in US dollars for a million tokens."
        yield f"# [models.{_toml(answers.model or '')}]"
        yield "# price = { input = 0.5, output = 2.0 }"
    yield "\n[budgets]"
    yield "# In US dollars. Also: turn, session, user_day, channel_day."
    yield (
        f"# bot_day = {DAILY_DOLLARS}" if answers.budget is None else f"bot_day = {answers.budget}"
    )


def _adapter(platform: str, allow: list[str]) -> Iterator[str]:
    yield f"\n[adapters.{platform}]"
    for key in TOKENS[platform]:
        yield f'{key} = "${{{PLATFORMS[platform].environment[key]}}}"'
    default = "the workspace's full members" if platform == "slack" else "nobody"
    yield f'# Who else may use the bot: IDs of people or groups, or "*". Default: {default}.'
    ids = [each.partition(":")[2] for each in allow if each.startswith(f"{platform}:")]
    yield f"allow = {_toml(ids)}" if ids else "# allow = []"


def _provider(answers: Answers) -> Iterator[str]:
    if not (answers.model and answers.base_url):
        return
    provider = answers.model.partition("/")[0]
    yield f"\n[providers.{provider}]"
    yield f"base_url = {_toml(answers.base_url)}"
    if provider not in BUILT_IN:
        key = f'api_key = "${{{_own_key(provider)}}}"'
        yield key if os.environ.get(_own_key(provider)) else f"# {key}"
        yield '# Or "responses" or "messages".'
        yield 'api = "chat"'


def _steps(answers: Answers, flag: str) -> Iterator[str]:
    if not answers.platforms:
        yield f"Add a platform: `trunkline init{flag} --force --platform {'|'.join(TOKENS)}`."
    for platform in answers.platforms:
        variables = [PLATFORMS[platform].environment[key] for key in TOKENS[platform]]
        if unset := [variable for variable in variables if not os.environ.get(variable)]:
            yield _MAKE_THE_BOT[platform]
            yield from map(export, unset)
        if platform == "discord":
            yield f"Run `trunkline manifest discord{flag}`, and open the link."
    yield from _model_steps(answers)
    yield f"Run `trunkline doctor{flag}`, then `trunkline serve{flag}`."
    owned = {"slack", *(owner.partition(":")[0] for owner in answers.owners)}
    if not owned.issuperset(answers.platforms):
        yield "Write to the bot. Put the ID that it tells you in access.owners, and restart it."


def _model_steps(answers: Answers) -> Iterator[str]:
    if not answers.model:
        yield "Export ANTHROPIC_API_KEY or OPENAI_API_KEY, or a tiny local model will answer."
        return
    provider = answers.model.partition("/")[0]
    if provider in BUILT_IN:
        for key, variable in BUILT_IN[provider].variables.items():
            if not (os.environ.get(variable) or (key == "base_url" and answers.base_url)):
                yield export(variable)
    elif not os.environ.get(key := _own_key(provider)):
        yield f"If {provider} needs a key, export {key}, and remove the # before api_key."
    if not answers.priced:
        yield no_price(answers.model)
