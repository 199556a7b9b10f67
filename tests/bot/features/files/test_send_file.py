"""The tool with which an agent posts a file."""

from trunkline.adapters.messages import Upload
from trunkline.bot.testing import Call, Reply


async def test_an_agent_sends_files_from_its_directory_and_no_others(rig, team, model):
    rig.write("agents/files.md", "---\ntools: send_file\n---\nSend files.")
    for name, text in {"report.csv": "a,b", "key.txt": model.key, "private.txt": "x"}.items():
        rig.write(f"shared/{name}", text)
    chat = team.direct(team.member)
    await rig.start(
        bot={"agent": "files"},
        bindings=[{"at": f"{team.name}:{chat.channel}", "cwd": "shared"}],
        permissions={"read": {"private.txt": "deny"}},
    )
    paths = ["report.csv", "key.txt", "private.txt", "../config.toml", "missing"]
    model.script(Reply(calls=[Call("send_file", {"path": path}) for path in paths]), "There.")
    await team.ask(team.member, chat, "send it", "There.")
    assert [each.file for each in team.server.posted if each.file] == [Upload("report.csv", b"a,b")]
    results = [each.text for each in model.requests[-1].messages if each.role == "tool"]
    assert "is being sent" in results[0]
    assert "secrets" in results[1]
