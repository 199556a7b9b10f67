import pytest

from trunkline.agents.mcp.settings import McpSettings
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import read_settings

URL = "https://desk.example.com/mcp"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "mcp.desk: give either url or command"),
        ({"url": URL, "command": ["desk"]}, "give either url or command"),
        ({"command": "npx desk"}, "mcp.desk.command: it should be a list"),
        ({"url": "desk.example.com"}, "start with http"),
        ({"url": URL, "env": {"A": "b"}}, "env goes with command"),
        ({"command": ["desk"], "headers": {"A": "b"}}, "headers go with url"),
        ({"url": URL, "headers": {"Authorization:": "b"}}, "only letters"),
        ({"url": URL, "headers": {"A": "b\r\nC: d"}}, "mcp.desk.headers.A"),
        ({"url": URL, "args": ["-y"]}, "args goes with command"),
        ({"url": URL, "type": "stdio"}, "type stdio goes with command"),
        ({"command": "desk", "type": "SSE"}, "type sse goes with url"),
        ({"url": URL, "type": "ws"}, "mcp.desk.type: it should be 'stdio', 'http' or 'sse'"),
        ({"command": "desk", "env": {"A": ["b"]}}, "mcp.desk.env.A: it should be text"),
        ({"url": URL, "timeout": 0}, "greater than 0"),
    ],
)
def test_a_mistake_names_its_fix(table, message):
    with pytest.raises(ConfigError, match=message):
        read_settings(McpSettings, table, "config.toml", "mcp", "desk")
