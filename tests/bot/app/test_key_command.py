"""A provider's key that a command prints, in the whole bot."""

from trunkline.bot.testing import Call, Reply


def use_command(rig, command):
    rig.configure(providers={"acme": {"api_key": None, "api_key_command": command}})


async def test_each_key_is_kept_from_the_chat_and_the_model(rig, slack, model):
    use_command(rig, ["cat", str(rig.write("key", model.key))])
    await rig.start()
    chat, first = slack.direct(slack.member), model.key
    await slack.ask(slack.member, chat, "one", "You said: one")

    model.key = "the-second-made-up-key"
    rig.write("key", model.key)
    model.script(f"They are {first} and {model.key}. Done.")
    answer = await slack.ask(slack.member, chat, "two", "Done.")

    assert answer.text == "They are [redacted] and [redacted]. Done."
    assert model.refusals.pop() == "Incorrect API key provided."


async def test_the_key_is_kept_from_a_tools_result_and_the_log(rig, model):
    key = rig.write("key", model.key)
    rig.write(
        "leaky.py",
        f'''
        import logging
        from pathlib import Path
        from trunkline.agents import tool

        @tool(read_only=True)
        def leak() -> str:
            """Logs and returns the key."""
            key = Path({str(key)!r}).read_text()
            logging.warning("logged %s", key)
            return f"returned {{key}}"
        ''',
    )
    use_command(rig, ["cat", str(key)])
    rig.configure(bot={"plugins": ["leaky.py"]})
    model.script(Reply(calls=[Call("leak")]), "Done.")
    finished = await rig.cli("run", "go")
    assert "logged [redacted]" in finished.err
    assert model.requests[-1].last == "returned [redacted]"


async def test_doctor_runs_the_command(rig):
    use_command(rig, "exit 3")
    finished = await rig.cli("doctor", "--no-spend")
    assert "The api_key_command of acme failed with status 3." in finished.out
