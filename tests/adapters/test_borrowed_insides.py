"""The parts of the SDKs that we override and that are not public, which is why they are pinned.

An override whose original was renamed would raise nothing: it would only never be called.
"""

import inspect
import re
from pathlib import Path

import pytest

from trunkline import adapters
from trunkline.adapters.discord.sdk import Client, _Bucket, _Http
from trunkline.adapters.slack.sdk import Socket

OVERRIDES = {
    Socket: [
        *("close", "disconnect", "connect_to_new_endpoint"),
        *("enqueue_message", "process_message", "run_message_listeners"),
    ],
    _Http: ["get_ratelimit", "request"],
    _Bucket: ["_refresh"],
    Client: ["dispatch"],
}


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


@pytest.mark.parametrize(("ours", "name"), [(c, n) for c in OVERRIDES for n in OVERRIDES[c]])
def test_the_sdk_still_has_and_uses_what_we_override(ours, name):
    override, original = vars(ours)[name], getattr(ours.__base__, name)
    assert positional(override) == positional(original)
    assert inspect.iscoroutinefunction(override) == inspect.iscoroutinefunction(original)
    source = "".join(map(inspect.getsource, ours.__mro__[1:-1]))
    assert name == "close" or f"self.{name}" in source


PRIVATE = {
    "discord": r"discord\.(http|gateway|state)\b|client\.(http|_\w+)\b",
    "slack": r"slack_sdk\.socket_mode|slack_bolt\S*internals|\b(app|client)\._\w",
}


@pytest.mark.parametrize("platform", PRIVATE)
def test_only_one_file_reaches_inside_each_sdk(platform):
    files = (Path(adapters.__file__).parent / platform).glob("*.py")
    reaching = [file.name for file in files if re.search(PRIVATE[platform], file.read_text())]
    assert reaching == ["sdk.py"]
