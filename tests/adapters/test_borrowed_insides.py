"""The parts of the SDKs that we override and that are not public, which is why they are pinned.

An override whose original was renamed would raise nothing: it would only never be called.
"""

import inspect

import pytest

from trunkline.adapters.discord.sdk import Api, Client, _Bucket
from trunkline.adapters.slack.socket_mode import _Connection

OVERRIDES = {
    _Connection: [
        *("close", "disconnect", "connect_to_new_endpoint"),
        *("enqueue_message", "process_message", "run_message_listeners"),
    ],
    Api: ["get_ratelimit", "request"],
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
