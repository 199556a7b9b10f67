"""`trunkline doctor`: reading a config that may be unfinished, and printing what was found."""

import asyncio
import logging
import os
import sys
from collections import Counter
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path

from trunkline.adapters.messages import Finding
from trunkline.bindings.errors import ConfigError
from trunkline.bot.app.assembly import load_config, platforms_of, read_catalog, redactor
from trunkline.bot.app.process import log_to_stderr
from trunkline.bot.cli.setup.checks import Checkup
from trunkline.bot.cli.setup.variables import STAND_IN, export
from trunkline.bot.config.load import Config, adapters_from_environment
from trunkline.bot.operations.printing import one_line, print_json

_WIDEST_SUBJECT = 40
_APART = ("adapters.", "providers.", "mcp.", "toolservers.", "hooks.", "http.", "web.", "tracing.")
"""The tables that the rest can be checked without. Elsewhere a stand-in could become a path."""
_STOPPED = Finding("the rest", "warning", "Not checked. Mend the config first.")


def doctor(file: Path | None, *, seconds: float, spend: bool | None, as_json: bool) -> int:
    """Returns the exit code."""
    unset: list[tuple[str, str]] = []

    def note(key: str, variable: str) -> str:
        unset.append((key, variable))
        return STAND_IN

    try:
        config, keys = load_config(file, note), [key for key, _ in unset]
        can_go_on = all(key.lower().startswith(_APART) for key in keys)
        found = _examine(config, keys, seconds, spend) if can_go_on else [_STOPPED]
    except ConfigError as error:
        lines = str(error).splitlines()
        # What is wrong with a stand-in is no news.
        lines = [line for line in lines if not any(f": {key}: " in line for key, _ in unset)]
        found = [Finding("config", "failed", line) for line in lines]
        found.append(_STOPPED)
    missing = [
        Finding(key, "failed", f"Its variable is not set. {export(variable)}")
        for key, variable in unset
    ]
    findings = [*missing, *found]
    _print(findings, as_json)
    return int(any(finding.outcome == "failed" for finding in findings))


def _examine(config: Config, unset: list[str], seconds: float, spend: bool | None) -> list[Finding]:
    findings = []
    try:
        config = replace(config, adapters=config.adapters or adapters_from_environment())
    except ConfigError as error:
        findings += [Finding("platforms", "failed", line) for line in str(error).splitlines()]
    if not (config.adapters or findings):
        fix = (
            "There is none, so only `chat` and `run` work. Run `trunkline init`, or export "
            "TELEGRAM_BOT_TOKEN, DISCORD_BOT_TOKEN or SLACK_BOT_TOKEN."
        )
        findings.append(Finding("platforms", "failed", fix))
    catalog = read_catalog(config)
    log_to_stderr(config, service=False)
    if not os.environ.get("TRUNKLINE_LOG"):  # the findings say it all
        logging.root.handlers[0].setLevel(logging.CRITICAL)
    # The SDKs are imported first, so that no deadline is spent on that.
    if config.tables.mcp:
        import_module("trunkline.agents.mcp.connection")
    checkup = Checkup(
        config=config,
        catalog=catalog,
        platforms=platforms_of(config),
        unset=unset,
        seconds=seconds,
        spend=spend,
    )
    findings += asyncio.run(checkup.findings())
    redact = redactor(config, catalog)
    return [Finding(redact(f.subject), f.outcome, redact(f.detail)) for f in findings]


def _print(findings: list[Finding], as_json: bool) -> None:
    if as_json:
        for finding in findings:
            print_json(asdict(finding))
        return
    width = min(max(len(finding.subject) for finding in findings), _WIDEST_SUBJECT)
    for each in findings:
        outcome = each.outcome.upper() if each.outcome == "failed" else each.outcome
        print(f"{outcome:7}  {one_line(each.subject):{width}}  {one_line(each.detail)}", flush=True)
    counts = Counter(finding.outcome for finding in findings)
    summary = f"Failed: {counts['failed']}. Warnings: {counts['warning']}. OK: {counts['ok']}."
    print(f"\n{summary}", file=sys.stderr)
