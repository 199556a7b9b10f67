"""Runs `trunkline init`: gathers answers, writes a first config, and says what to do next.

No error quotes what was typed, which may be a token pasted in the wrong place.
"""

import asyncio
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TypeVar

from trunkline.adapters.platforms import BUILT_IN as PLATFORMS
from trunkline.agents.models.catalog import STARTER, Catalog
from trunkline.agents.models.providers import BUILT_IN
from trunkline.agents.models.settings import ProviderSettings
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.values import value_class
from trunkline.bot.cli.checks import can_be_budgeted, export
from trunkline.bot.config.load import config_path
from trunkline.bot.config.tables import Tables
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.budgets.meter import no_price
from trunkline.bot.services.budgets.money import read_dollars

T = TypeVar("T")

DAILY_DOLLARS = "20"
_QUOTES = "\"'\u201c\u201d\u2018\u2019"


@value_class(kw_only=True)
class Flags:
    """Holds the flags as they were typed. An empty one was not given."""

    platforms: str
    owners: str
    allow: str
    model: str
    base_url: str
    budget: str


@value_class
class Answers:
    platforms: list[str]
    owners: list[str]
    allow: list[str]
    """Like the owners, each as PLATFORM:ID."""
    model: str | None
    base_url: str | None
    budget: Decimal | None
    priced: bool
    """Whether a budget can cover the model."""


def init(file: Path | None, flags: Flags, *, yes: bool, force: bool) -> None:
    path, asking = config_path(file), not yes and bool(sys.stdin) and sys.stdin.isatty()
    if os.path.lexists(path) and not force:
        force = asking and _prompt(f"{path} exists. Replace it? (y/n)", "n").lower() in ("y", "yes")
        if not force:
            raise ConfigError(f"{path} exists, and is left as it is. --force replaces it.")
    answers = _gather(flags, asking=asking)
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


def _gather(flags: Flags, *, asking: bool) -> Answers:
    """Take each answer from its flag, else from the person at the terminal, else a default."""

    def answer(flag: str, given: str, question: str, default: str, read: Callable[[str], T]) -> T:
        while True:
            asks = asking and not given
            try:
                return read(_prompt(question, default) if asks else given or default)
            except ValueError as error:
                if not asks:
                    raise ConfigError(f"{flag}: {error}") from None
                print(error, file=sys.stderr)

    def people(flag: str, given: str, question: str, person: bool) -> list[str]:
        if given:
            return answer(flag, given, "", "", partial(_ids, platforms, person))
        asked = ((question.format(p.title()), partial(_ids, [p], person)) for p in platforms)
        return [each for words, read in asked for each in answer(flag, "", words, "", read)]

    question = f"Platforms ({', '.join(PLATFORMS)})"
    platforms = answer("--platform", flags.platforms, question, _likely(flags), _platforms)
    owners = people("--owner", flags.owners, "Your user ID on {} (Enter to add it later)", True)
    question = "IDs of other people or groups to let in on {} (Enter for the default)"
    allow = people("--allow", flags.allow, question, False)

    keyed = Catalog().default()
    question = "Model (anthropic, openai, openrouter, or PROVIDER/NAME)"
    model = answer("--model", flags.model, question, "" if keyed == STARTER else keyed, _model)
    provider, base_url = (model or "local").partition("/")[0], None
    if flags.base_url or provider not in BUILT_IN:
        question = f"The address of {provider}, such as http://127.0.0.1:8000/v1"
        base_url = answer("--base-url", flags.base_url, question, "", partial(_address, provider))

    priced = _priced(model or keyed, base_url)
    question = "The most to spend in a day, in US dollars, or off"
    budget = answer("--budget", flags.budget, question, DAILY_DOLLARS if priced else "off", _budget)
    return Answers(platforms, owners, allow, model, base_url, budget, priced)


def _prompt(question: str, default: str = "") -> str:
    shown = f"{question} [{default}]: " if default else f"{question}: "
    print(shown, end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.buffer.readline()):
        raise ConfigError("\nNothing was written.")
    return line.decode(errors="replace").strip() or default


def _words(typed: str) -> list[str]:
    bare = (word.strip(_QUOTES) for word in typed.replace(",", " ").split())
    return list(dict.fromkeys(filter(None, bare)))


def _likely(flags: Flags) -> str:
    """Name the platforms that have a token in the environment, or an ID in the flags."""
    named = {word.partition(":")[0] for word in _words(f"{flags.owners} {flags.allow}".lower())}
    return ", ".join(
        name
        for name, platform in PLATFORMS.items()
        if name in named or os.environ.get(next(iter(platform.token_variables.values())))
    )


def _platforms(typed: str) -> list[str]:
    names = _words(typed.lower())
    if not PLATFORMS.keys() >= set(names):
        raise ValueError(f"The platforms are {', '.join(PLATFORMS)}.")
    return names


def _ids(platforms: Sequence[str], person: bool, typed: str) -> list[str]:
    ids = []
    for word in _words(typed):
        platform, colon, bare = word.partition(":")
        if len(platforms) == 1 and not (colon and platform.isalpha()):  # an ID may have colons
            platform, bare = platforms[0], word
        if (platform := platform.lower()) not in platforms:
            chosen = " or ".join(platforms) or "a platform"
            raise ValueError(f"Write each ID as PLATFORM:ID, with {chosen} for PLATFORM.")
        known = PLATFORMS[platform]
        bare = known.spell(bare)
        if not (known.person_id if person else known.allowed_id).fullmatch(bare):
            raise ValueError(known.id_hint)
        ids.append(f"{platform}:{bare}")
    return ids


def _model(typed: str) -> str | None:
    provider, _, name = typed.strip().strip(_QUOTES).partition("/")
    if not (provider or name):
        return None
    provider = provider.lower()
    name = name or (provider in BUILT_IN and BUILT_IN[provider].pick) or ""
    fits = re.fullmatch(r"[^\s$]{1,500}", name) and name.isprintable()
    if not (fits and re.fullmatch(r"[a-z][a-z0-9_-]*", provider)):
        raise ValueError("Write it as PROVIDER/NAME, such as anthropic/claude-sonnet-5-5.")
    return f"{provider}/{name}"


def _address(provider: str, typed: str) -> str:
    if provider == "local":
        raise ValueError("Name that server's model too, with --model PROVIDER/NAME.")
    url = typed.strip().strip(_QUOTES)
    fix = "its address, such as http://127.0.0.1:8000/v1, with no password or query."
    if not url:
        raise ValueError(f"Only {', '.join(BUILT_IN)} are built in. For {provider}, give {fix}")
    with suppress(ValueError):
        ProviderSettings(base_url=url)
        if not re.search(r"[?#$]", url):
            return url
    raise ValueError(f"Give {fix}")


def _priced(model: str, base_url: str | None) -> bool:
    own = {model.partition("/")[0]: ProviderSettings(base_url=base_url)} if base_url else {}
    return asyncio.run(can_be_budgeted(Tables(providers=own), Catalog(own).get(model).info))


def _budget(typed: str) -> Decimal | None:
    if typed.strip().lower() in ("off", "none", "no"):
        return None
    try:
        return read_dollars(typed)
    except BadCommand:
        raise ValueError("Write US dollars with no comma, such as 20 or 0.50, or off.") from None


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
    budget = answers.budget
    yield f"# bot_day = {DAILY_DOLLARS}" if budget is None else f"bot_day = {budget}"


def _adapter(platform: str, allow: list[str]) -> Iterator[str]:
    yield f"\n[adapters.{platform}]"
    for key, variable in PLATFORMS[platform].token_variables.items():
        yield f'{key} = "${{{variable}}}"'
    default = PLATFORMS[platform].allowed_by_default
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
        yield f"Add a platform: `trunkline init{flag} --force --platform {'|'.join(PLATFORMS)}`."
    for platform in (PLATFORMS[name] for name in answers.platforms):
        unset = [each for each in platform.token_variables.values() if not os.environ.get(each)]
        if unset:
            yield platform.create_step
            yield from map(export, unset)
        if platform.invite_step:
            yield platform.invite_step.format(config=flag)
    yield from _model_steps(answers)
    yield f"Run `trunkline doctor{flag}`, then `trunkline serve{flag}`."
    owned = {owner.partition(":")[0] for owner in answers.owners}
    unowned = [it for it in answers.platforms if not (it in owned or PLATFORMS[it].workspace)]
    if any(PLATFORMS[name].tells_ids for name in unowned):
        yield "Write to the bot. Put the ID that it tells you in access.owners, and restart it."
    for name in (name for name in unowned if not PLATFORMS[name].tells_ids):
        yield f'Put "{name}:ID" in access.owners, and restart it. {PLATFORMS[name].id_hint}'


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


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _own_key(provider: str) -> str:
    return f"{provider.upper().replace('-', '_')}_API_KEY"
