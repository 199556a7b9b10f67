"""Declares `[[rules]]`, which say who may use a tool, a command or an agent, and where."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from trunkline.adapters.platforms import parse_person, spell_id
from trunkline.adapters.settings import AdapterSettings
from trunkline.agents.tools.tool import Verdict
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.settings import Settings, Word

Kind = Literal["tool", "command", "handler", "agent"]
KINDS: tuple[Kind, ...] = ("tool", "command", "handler", "agent")
DIRECT = "direct"
"""In `at`: any chat between one person and the bot."""


def _listed(written: object) -> object:
    values = list(written) if isinstance(written, list | tuple) else [written]
    if not values:
        raise ValueError("an empty list would match nothing; fill it, or leave the key out")
    return values


def _a_name(written: str) -> str:
    if not (name := written.lower().lstrip("/!")):
        raise ValueError("it is empty")
    return name


def _someone(written: str) -> str:
    return parse_person(written) if ":" in written else _a_name(written)


def _somewhere(written: str) -> str:
    return str(DeliveryId.parse(written)) if ":" in written else _a_name(written)


def _a_glob(written: object) -> object:
    """Write a number or a boolean as a call's JSON does."""
    if isinstance(written, Decimal | float):
        return repr(float(written))
    return str(written).lower() if isinstance(written, int) else written


def _flattened(table: Mapping[str, object], start: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{start}{name.strip()}.")
        else:
            yield f"{start}{name.strip()}", value


_ONE_OR_MORE = BeforeValidator(_listed)
_Names = Annotated[tuple[Annotated[str, AfterValidator(_a_name)], ...], _ONE_OR_MORE]
_Globs = Annotated[tuple[Annotated[str, BeforeValidator(_a_glob)], ...], _ONE_OR_MORE]


class WhoAndWhere(Settings):
    who: Annotated[tuple[Annotated[str, AfterValidator(_someone)], ...], _ONE_OR_MORE] = ()
    """Groups, roles, people, and IDs of a platform's own groups. A role covers those above it."""
    at: Annotated[tuple[Annotated[str, AfterValidator(_somewhere)], ...], _ONE_OR_MORE] = ()
    """Adapters, channels, threads or `"direct"`. A channel covers its threads."""

    def spelt(self, adapters: Mapping[str, AdapterSettings]) -> Self:
        """Return it with each ID spelt as its adapter's platform does."""
        who, at = (tuple(spell_id(each, adapters) for each in ids) for ids in (self.who, self.at))
        return self.model_copy(update={"who": who, "at": at})


class Conditions(WhoAndWhere):
    arguments: dict[str, _Globs] = Field(default_factory=dict)
    """A glob, or a list of them, for each argument. `target.stage` names a field of one."""

    @field_validator("arguments", mode="before")
    @classmethod
    def _fields_have_dotted_names(cls, table: object) -> object:
        return dict(_flattened(table)) if isinstance(table, Mapping) else table


class RuleTable(Conditions):
    name: str = Field(default="", max_length=80)
    """What refusals and the audit trail call it. Default: its place in the file, from 1."""
    tool: _Names = ()
    """A glob of tools' names, or the group `read` or `write`. Or a list of them."""
    command: _Names = ()
    """The same for commands. An alias counts as its command."""
    handler: _Names = ()
    """The same for the commands and other handlers that the bot's own code declares."""
    agent: _Names = ()
    """The same for agents and subagents."""
    verdict: Word[Verdict]
    """What happens to a use that it matches."""
    unless: Conditions | None = None
    """`arguments`, `who` and `at` that exempt a use, if all that are given match."""
    by: Word[str] | None = None
    """Who approves an ask: a group, or a word of `approvals.by`. Default: `approvals.by`."""
    approvers: int = Field(default=1, ge=1, le=20)
    """How many must approve. Above 1, the person who asked is not one of them."""

    @model_validator(mode="after")
    def _can_take_effect(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            raise ValueError("give it exactly one of tool, command, handler and agent")
        if self.verdict != "ask" and {"by", "approvers"} & self.model_fields_set:
            raise ValueError('by and approvers go with verdict = "ask"; to say for whom, use who')
        if self.by == "requester" and self.approvers > 1:
            raise ValueError('by = "requester" is one person, so approvers cannot be above 1')
        if self.unless == Conditions():
            raise ValueError("an empty unless would exempt everything; give arguments, who or at")
        if self.agent and any(each.arguments for each in self.conditions):
            raise ValueError('an agent has no arguments; for a subagent\'s, use tool = "task"')
        return self

    @property
    def kind(self) -> Kind:
        if self.tool or self.command:
            return "tool" if self.tool else "command"
        return "handler" if self.handler else "agent"

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.tool or self.command or self.handler or self.agent

    @property
    def conditions(self) -> tuple[Conditions, ...]:
        """Its own, and those of its `unless`."""
        return (self, self.unless) if self.unless else (self,)

    def spelt(self, adapters: Mapping[str, AdapterSettings]) -> Self:
        unless = self.unless and self.unless.spelt(adapters)
        return super().spelt(adapters).model_copy(update={"unless": unless})
