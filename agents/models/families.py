"""Works out what a model can do from its name."""

import re
from decimal import Decimal
from functools import partial
from typing import Literal, get_args

from trunkline.agents.models.protocol import ModelInfo, Price, Thinking
from trunkline.agents.models.settings import ModelSettings
from trunkline.bindings.values import value_class


@value_class
class Family:
    """Defaults for the models whose name begins with `pattern`."""

    pattern: str = ""
    context: int = 128_000
    max_output: int = 8192
    """Often less than the model allows, since a budget reserves it for every call."""
    vision: bool = False
    lacks: tuple[Thinking, ...] = ()
    """Efforts below `most` that it refuses."""
    most: Thinking | None = "max"
    """Its highest effort. None if it refuses to be given one."""
    adaptive: bool = False
    """Whether it has Claude's adaptive thinking."""
    off: Literal["disabled", "between_tools", "unasked"] = "disabled"
    """The `thinking` type that stops its thinking on the `messages` wire, if it does not lack
    `none`. With `unasked`, it does not think unless it is told to."""

    def effort(self, asked: Thinking | None) -> Thinking | None:
        """Return the effort that it takes in place of the one asked for."""
        if asked is None or self.most is None:
            return None
        upwards = _EFFORTS[_EFFORTS.index(asked) : _EFFORTS.index(self.most)]
        return next((effort for effort in upwards if effort not in self.lacks), self.most)


_EFFORTS: tuple[Thinking, ...] = get_args(Thinking)
_BELOW_LOW = _EFFORTS[:2]
LITTLE = _EFFORTS[:3]
"""The levels that ask a model to hold back, which one that cannot think does anyway."""

_modern = partial(Family, max_output=32_000, vision=True)
_adaptive = partial(_modern, context=1_000_000, adaptive=True)
_FAMILIES = (
    Family(r"claude-(2|3(?![.-]7))", 200_000, 4096, vision=True, most=None),
    _adaptive(r"claude-sonnet-5[.-]5\b", off="between_tools"),
    _adaptive(r"claude-(haiku-5[.-]5\b|(opus|sonnet)-5\b(?![.-]\d\b))"),
    _adaptive(r"claude-([a-z]+-[5-9]|mythos)", lacks=_BELOW_LOW),
    _adaptive(r"claude-[a-z]+-4[.-][7-9]", off="unasked"),
    _adaptive(r"claude-[a-z]+-4[.-]6", lacks=("xhigh",), off="unasked"),
    _modern(r"claude-opus-4[.-]5", 200_000, most="high", off="unasked"),
    _modern(r"claude-(3|[a-z]+-4)", 200_000, most=None),
    _modern(r"claude-", 200_000, lacks=_BELOW_LOW),
    Family(r"gpt-oss", lacks=_BELOW_LOW, most="high"),
    _modern(r"gpt-6(\.[2-9]|\.1-sol|-astra)", 922_000, lacks=_BELOW_LOW),
    _modern(r"gpt-6", 922_000, lacks=("minimal",)),
    Family(r"gpt-5.*chat|gpt-4o", 128_000, 16_384, vision=True, most=None),
    _modern(r"gpt-5-pro", 272_000, lacks=(*LITTLE, "medium"), most="high"),
    _modern(r"gpt-5.*-pro", 272_000, lacks=LITTLE, most="xhigh"),
    _modern(r"gpt-5\.[2-9]", 272_000, lacks=("minimal",), most="xhigh"),
    _modern(r"gpt-5\.1", 272_000, lacks=("minimal",), most="high"),
    _modern(r"gpt-5", 272_000, lacks=("none",), most="high"),
    _modern(r"gpt-4\.1", 1_000_000, most=None),
    Family(r"gpt-4-turbo", 128_000, 4096, vision=True, most=None),
    Family(r"gpt-3\.5|gpt-4(-0613)?$", 8192, 2048, most=None),
    _modern(r"o3-mini", 200_000, vision=False, lacks=_BELOW_LOW, most="high"),
    _modern(r"o[134]\b", 200_000, lacks=_BELOW_LOW, most="high"),
    Family(r"gemini-(1|2\.0)", 1_000_000, 8192, vision=True, most=None),
    _modern(r"gemini-2\.5-flash", 1_000_000, most="high"),
    _modern(r"gemini-", 1_000_000, lacks=_BELOW_LOW, most="high"),
)
_BEDROCK_PREFIX = re.compile(r"^([a-z-]+\.)?(anthropic|openai)\.")

# Ollama's window on a small machine. Past it, Ollama drops old messages without an error.
_OLLAMA = Family(context=4096, lacks=("minimal",), most="high")


def family_of(name: str) -> Family:
    """Return the family of PROVIDER/NAME, whatever vendor prefix a gateway puts before NAME."""
    if name.startswith("ollama/"):
        return _OLLAMA
    last = _BEDROCK_PREFIX.sub("", name.rpartition("/")[2].lower())
    return next((family for family in _FAMILIES if re.match(family.pattern, last)), Family())


def describe(name: str, entry: ModelSettings) -> ModelInfo:
    """Combine what the config says of a model with its family's defaults."""
    family = family_of(name)
    context = entry.context or max(family.context, 2 * (entry.max_output or 0))
    free = Price(input=Decimal(0), output=Decimal(0)) if name.startswith("ollama/") else None
    return ModelInfo(
        name,
        context=context,
        max_output=entry.max_output or min(family.max_output, context // 4 or 1),
        tools=entry.tools is not False,
        vision=family.vision if entry.vision is None else entry.vision,
        price=entry.price or free,
    )
