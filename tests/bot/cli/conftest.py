"""The `trunkline` command in this process, which is ten times quicker than in one of its own."""

import asyncio
import json
import logging
import sys
import threading
from types import SimpleNamespace

import pytest
import tomli_w

from trunkline.bot.cli import main
from trunkline.bot.testing import ScriptedModel


@pytest.fixture
def served():
    """A scripted model on a thread, since the command runs an event loop of its own."""
    loop, model = asyncio.new_event_loop(), ScriptedModel()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    asyncio.run_coroutine_threadsafe(model.__aenter__(), loop).result()
    yield model
    asyncio.run_coroutine_threadsafe(model.__aexit__(None, None, None), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    assert model.refusals == []


@pytest.fixture
def config(served):
    """The tables that each command is started with. A test may change them."""
    price = {"input": 1, "output": 2}
    return {
        "bot": {"model": "acme/large", "data_dir": "data"},
        "providers": {"acme": served.settings()},
        "models": {
            "acme/large": {"price": price, "vision": True},
            "acme/small": {"price": price, "alias": "fast"},
        },
    }


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The current directory."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def trunkline(config, here, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TRUNKLINE_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setattr(logging.root, "handlers", [])

    def command(*arguments, stdin=""):
        (tmp_path / "config.toml").write_text(tomli_w.dumps(config))
        (tmp_path / "stdin").write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        with (tmp_path / "stdin").open() as lines, monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["trunkline", *arguments])
            patch.setattr(sys, "stdin", lines)
            with pytest.raises(SystemExit) as leaving:
                main()
        out, err = capsys.readouterr()
        code = leaving.value.code or 0
        if isinstance(code, str):  # Python prints it
            code, err = 1, err + code
        assert "Traceback" not in err, err
        result = json.loads(out.splitlines()[-1]) if out.startswith('{"') else None
        return SimpleNamespace(code=code, out=out, err=err, json=result)

    yield command
    logging.getLogger("trunkline").setLevel(logging.NOTSET)
