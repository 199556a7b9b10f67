"""What only Telegram does, through the whole bot."""

import socket


async def test_a_group_keeps_its_access_model_and_history_when_it_moves(rig, telegram, model):
    server, visitor = telegram.server, telegram.visitor
    old = server.basic_group()
    await rig.start(adapters={"telegram": {"allow": [old.channel]}})
    await telegram.ask(telegram.owner, old, "/model fast --channel", "small")
    await telegram.ask(visitor, old, "remember plum", "You said")

    new = await server.move(old)
    answer = await telegram.ask(visitor, new, "which word?", "You said")
    assert answer.chat == new
    assert model.requests[-1].model == "small"
    assert "plum" in str(model.requests[-1])
    assert server.refusals == []


async def test_a_bot_answers_by_webhook_and_then_by_polling_again(rig, telegram):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    server, member = telegram.server, telegram.member
    hook = {"webhook_url": f"http://{address}/telegram", "webhook_secret": "made-up-secret"}
    await rig.start(adapters={"telegram": hook}, http={"listen": address})
    assert server.webhook.url == hook["webhook_url"]
    await telegram.ask(member, telegram.direct(member), "first", "You said: first")

    await rig.stop()
    await telegram.tell(member, telegram.direct(member), "second")
    await rig.start(adapters={"telegram": dict.fromkeys(hook)})
    await server.shown("You said: second")
    assert (server.webhook.url, len(server.posted), server.refusals) == ("", 2, [])
