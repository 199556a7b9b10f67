from pathlib import Path

import yaml

from trunkline.bot.app.assembly import load_config

ROOT = Path(__file__).parent.parent


def test_the_compose_config_names_its_redis_and_is_given_time_to_stop():
    config = load_config(ROOT / "deploy/config/config.toml")
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]

    assert config.store_url.removeprefix("redis://").partition(":")[0] in services
    grace = int(services["bot"]["stop_grace_period"].removesuffix("s"))
    assert grace > config.tables.limits.shutdown_seconds
