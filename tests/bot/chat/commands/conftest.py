import pytest

from trunkline.bot.app.assembly import build_bot, load_config


@pytest.fixture
def built_in(tmp_path):
    """The commands of a bot with an empty config."""
    empty = tmp_path / "empty.toml"
    empty.touch()
    services, _ = build_bot(load_config(empty))
    return services.commands.commands
