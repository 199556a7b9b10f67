"""Finding and reading a config, and what is said of a wrong one."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from trunkline.bindings.errors import ConfigError
from trunkline.bot.app.assembly import feature_tables, load_config
from trunkline.bot.config.load import adapters_from_environment
from trunkline.bot.config.tables import tables_with

SECRET = "hunter2-hunter2"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(tmp_path / "config.toml")

    return load


def test_the_flag_beats_the_variable_which_beats_the_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config().file is None
    for name in ("config", "variable", "flag"):
        Path(f"{name}.toml").write_text(f'bot.agent = "{name}"')
    assert load_config().tables.bot.agent == "config"
    monkeypatch.setenv("TRUNKLINE_CONFIG", "variable.toml")
    assert load_config().tables.bot.agent == "variable"
    assert load_config("flag.toml").tables.bot.agent == "flag"
    with pytest.raises(ConfigError, match=r"missing\.toml"):
        load_config("missing.toml")


def test_tokens_and_owners_in_the_environment_are_enough(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "TELEGRAM_BOT_TOKEN": " 1:a\r\n",
        "DISCORD_BOT_TOKEN": "",
        "SLACK_BOT_TOKEN": "xoxb-1",
        "SLACK_APP_TOKEN": "xapp-1",
        "TRUNKLINE_OWNERS": "Telegram:42, slack:U01",
    }.items():
        monkeypatch.setenv(name, value)
    adapters = adapters_from_environment()
    assert sorted(adapters) == ["slack", "telegram"]
    assert adapters["telegram"].token.get_secret_value() == "1:a"
    assert load_config().owners == {"telegram:42", "slack:U01"}
    monkeypatch.setenv("TRUNKLINE_OWNERS", "telegarm:42")
    with pytest.raises(ConfigError, match=r"TRUNKLINE_OWNERS: .*Did you mean telegram"):
        load_config()


def test_a_table_with_a_token_takes_none_of_another_apps_from_the_environment(load, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-other")
    monkeypatch.setenv("SLACK_APP_TOKEN", "xapp-other")
    assert load("[adapters.slack]").adapters["slack"].app_token
    own = load('adapters.slack = { bot_token = "xoxb-own", signing_secret = "s" }')
    assert own.adapters["slack"].app_token is None
    with pytest.raises(ConfigError, match=r"adapters\.second\.bot_token"):
        load('adapters.second.platform = "slack"')


def test_paths_start_at_the_file(load, tmp_path):
    config = load('bot = { data_dir = " d ", workspace = "w" }\nstore.url = "sqlite:///é/s.db"')
    assert (config.data_dir, config.workspace) == (tmp_path / "d", tmp_path / "w")
    assert config.store_url == f"sqlite:///{tmp_path}/é/s.db"
    assert load('bot.data_dir = "d"').store_url == f"sqlite:///{tmp_path}/d/trunkline.db"


def test_a_redis_url_is_kept_whole_and_never_shown(load):
    config = load(f'store.url = "Redis://:{SECRET}@127.0.0.1/0"')
    assert config.store_url == f"redis://:{SECRET}@127.0.0.1/0"
    assert SECRET not in repr(config)


def test_a_variable_is_read_once_and_two_dollars_escape_it(load, monkeypatch):
    monkeypatch.setenv("ONE", '"${TWO}')
    assert load('bot.plugins = ["a${ONE}", "$${ONE}"]').tables.bot.plugins == ('a"${TWO}', "${ONE}")


def test_a_bom_crlf_and_letter_case_change_nothing(load):
    clean = 'bot.timezone = "Europe/Berlin"\n[adapters.telegram]\ntoken = "1:a"\nscope = "user"\n'
    typed = '\ufeffBot.TimeZone = "europe/berlin"\r\n[ADAPTERS.Telegram]\r\nToken = " 1:a "\r\n'
    one, other = load(clean), load(typed + 'Scope = "User"')
    assert (one.tables.bot, one.adapters) == (other.tables.bot, other.adapters)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"[bot]\nmodel = {SECRET}\n", r'line 2: .*name = "text"'),
        (f'[bot]\n\nmodel = "{SECRET}', "line 3: .*Close"),
        ('access.owners = ["telegram:1"\n\n', "line 1: .*Close"),
        ("bot.model = “a/b”", "line 1: .*curly"),
        ('bot.model\xa0= "a/b"', "line 1: .*no-break"),
        ('bot.data_dir = "C:\\data"', "line 1: .*single quotes"),
        ("shell.network = True", "line 1: .*lower case"),
        ("[models.acme/small]", "line 1: .*in quotes"),
        ("[bot]\n[bot]", "line 2: .*once"),
        ("a = " + "[" * 5000, "too deeply"),
        ("[bot]".encode("utf-16"), "Save it as UTF-8"),
        ("[budget]", "budget: .*Did you mean budgets"),
        ('[adapters.telegram]\ntoken = "1:a"\nalow = []', "adapters.telegram.alow: .*allow"),
        ("[adapters.telegarm]", "adapters.telegarm: .*Did you mean telegram"),
        ("[adapters.discord]", "adapters.discord.token: .*required"),
        (f'adapters.telegram.token = "{SECRET} x"', "adapters.telegram.token: .*BotFather"),
        ('bot.model = "${NO_SUCH}"', "bot.model: the variable NO_SUCH is not set"),
        ('bot.model = "${MODEL:-fast}"', "bot.model: .*only a variable's name"),
        (f'bot.model = "${{{SECRET}}}"', "bot.model: .*only a variable's name"),
        (f'store.url = "postgres://:{SECRET}@db"', "store.url: .*redis://"),
        ('bot.data_dir = ""', "bot.data_dir: .*a path"),
        ('bot.workspace = "."', "bot.workspace: it holds .*config.toml"),
        ('bot = { data_dir = "w/d", shared_dirs = ["w"] }', "bot.shared_dirs: it holds"),
        ('bot.timezone = "Europe/Berln"', "bot.timezone: .*Europe/Berlin"),
        ('access.owners = "telegram:42"', "access.owners: .*a list"),
        ("access.owners = [42]", "access.owners.1: .*telegram:42"),
        (
            'access.owners = ["telegram:1"]\nadapters.job = {platform = "telegram", token = "1:a"}',
            "access.owners: .*job",
        ),
        ('[[bindings]]\nat = "slak:C01"\nagent = "plan"', "bindings.at: .*Did you mean slack"),
        ("budgets.turn = -1", "budgets.turn: .*greater"),
        ("limits.shutdown_seconds = inf", "limits.shutdown_seconds: .*finite"),
        ('http.listen = "8080"', "http.listen: .*HOST:PORT"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_mistake_names_the_file_the_place_and_the_fix_but_no_secret(load, text, said):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert re.search(f"config.toml[:,] .*{said}", str(raised.value))
    assert SECRET not in str(raised.value)


def places():
    whole = tables_with(feature_tables())
    yield from [(table,) for table in whole.model_fields]
    for table, keys in whole().model_dump().items():
        yield from [(table, key) for key in keys or ()]
    yield from [("adapters", "slack"), ("adapters", "discord", "token"), ("http", "listen")]


WORDS = st.sampled_from(["", "~nobody-here/x", "a\0", "x" * 300, "global", "a:b@1", "sqlite:///."])
VALUES = st.recursive(
    WORDS | st.text() | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


@given(place=st.sampled_from(list(places())), value=VALUES)
def test_any_value_anywhere_is_loaded_or_refused_in_words(load, place, value):
    for key in reversed(place):
        value = {key: value}
    text = tomli_w.dumps(value)
    with suppress(ConfigError):
        assert load(text).data_dir.is_absolute()


async def test_a_change_from_chat_leaves_the_file_alone_and_no_secret_on_disk(
    rig, telegram, model, monkeypatch
):
    monkeypatch.setenv("BOT_TOKEN", telegram.server.token)
    await rig.start(adapters={"telegram": {"token": "${BOT_TOKEN}"}})
    before = (rig.folder / "config.toml").read_bytes()
    chat = telegram.direct(telegram.owner)
    await telegram.ask(telegram.owner, chat, "/model fast --global", "fast")
    assert (rig.folder / "config.toml").read_bytes() == before

    rig.write("config.toml", "[broken")  # a running bot keeps what it started with
    await telegram.ask(telegram.owner, chat, "hi", "You said: hi")
    await rig.stop()
    assert model.requests[-1].model == "small"
    on_disk = b"".join(path.read_bytes() for path in rig.folder.rglob("*") if path.is_file())
    assert telegram.server.token.encode() not in on_disk
