"""What a person who has signed in sees on the Waiting page, and what their buttons do."""

import asyncio

from dashboard import TOKEN, link_for, markup, texts
from playwright.async_api import expect

from trunkline.bot.testing import Call, Fault, Reply, until

WORKFLOW = '''
    from trunkline.bot import Workflow, command

    @command
    async def ship(flow: Workflow):
        """Ship."""
        await flow.post("Shipped." if await flow.approve("Ship it?") else "Kept.")
'''


async def ask_to_restart(team, model, person, chat, host="db1"):
    model.script(Reply(calls=[Call("restart", {"host": host})]))
    return await team.ask(person, chat, "Restart it", host)


async def test_an_approval_is_judged_as_if_typed_and_a_double_click_acts_once(team, model, reader):
    await reader.start()
    await ask_to_restart(team, model, team.member, await team.thread())
    member, admin = [await reader.sign_in(team, each) for each in (team.colleague, team.admin)]
    posted = len(team.server.posted)
    assert "Only an admin" in await member.press("/waiting", "Approve")
    assert len(team.server.posted) == posted

    model.script("It is back.")
    form = await admin.form("/waiting", "Approve")
    for outcome in [
        *await asyncio.gather(admin.send(form), admin.send(form)),
        await admin.send(form),
    ]:
        assert "Approved by" in outcome
    await team.server.shown("It is back.")
    assert "no longer waiting" in await admin.send(form, press="another")
    rows = (await reader.rig.cli("audit", "--json")).lines
    mine = [row["after"] or row["subject"] for row in rows if row["who"] == team.id(team.admin)]
    assert sorted(mine) == [f"/approve {form['id']}", "approved", "signed in"]


async def test_a_denial_carries_its_reason_and_a_vote_says_that_it_is_one(slack, model, reader):
    await reader.start(rules=[{"command": "new", "verdict": "ask", "approvers": 2}])
    admin, owner = [await reader.sign_in(slack, each) for each in (slack.admin, slack.owner)]
    await ask_to_restart(slack, model, slack.member, slack.channel)
    model.script("Then not.")
    assert "Denied by" in await admin.send(await admin.form("/waiting", "Deny"), reason="Too late")
    await slack.server.shown("Then not.")
    assert "Too late" in model.requests[-1].last

    await slack.ask(slack.member, await slack.thread(), "!new", "Approval")
    assert "Others must approve too" in await admin.press("/waiting", "Approve")
    await slack.after(owner.press("/waiting", "Approve"), "Started a new conversation")


async def test_a_token_only_reads_and_a_form_works_for_one_browser(slack, model, reader):
    await reader.start(http={"write_token": f"{TOKEN}-to-write", "role": "owner"})
    await ask_to_restart(slack, model, slack.member, slack.channel)
    admin, owner = [await reader.sign_in(slack, each) for each in (slack.admin, slack.owner)]
    form, holder = await admin.form("/waiting", "Approve"), reader.browser()
    await holder.client.post("/", data={"token": f"{TOKEN}-to-write"})
    assert not (await holder.page("/waiting")).select("form.action")
    for other in (reader, holder, owner, reader.browser()):
        assert (await other.client.post("/act", data=form)).status_code == 403
    for odd in (
        {"action": "x"},
        {"id": "\0"},
        {"action": "stop", "id": "::"},
        {"reason": "x" * 10**5},
    ):
        assert (await admin.client.post("/act", data=form | odd)).status_code in (400, 410)
    await admin.form("/waiting", "Approve")


async def test_nobody_reads_or_decides_where_they_are_not(slack, model, reader):
    await reader.start(dashboard={"show_direct_chats": True})
    secret, elsewhere = slack.server.channel(private=True), slack.other_channel
    for chat in (secret, elsewhere):
        for person in (slack.colleague, slack.owner):
            slack.server.remove(person, chat)
    await ask_to_restart(slack, model, slack.member, secret, "in-secret")
    await ask_to_restart(slack, model, slack.member, elsewhere, "in-elsewhere")
    await ask_to_restart(slack, model, slack.member, slack.channel, "in-general")
    pane = await slack.server.thread(slack.direct(slack.admin))
    await ask_to_restart(slack, model, slack.admin, pane, "in-direct")
    people = (slack.member, slack.colleague, slack.admin, slack.owner)
    member, colleague, admin, owner = [await reader.sign_in(slack, each) for each in people]

    async def seen(who):
        return [each.split()[-1] for each in texts(await who.page("/waiting"), "#requests .bubble")]

    assert await seen(member) == ["in-secret", "in-elsewhere", "in-general"]
    assert await seen(colleague) == ["in-general"]
    assert await seen(admin) == ["in-secret", "in-elsewhere", "in-general", "in-direct"]
    assert await seen(owner) == ["private", "in-elsewhere", "in-general", "private"]
    id = (await admin.form("/waiting", "Approve"))["id"]
    assert "where its card is" in await owner.send(await owner.form("/waiting", "Approve"), id=id)
    assert "no longer" in await colleague.send(await colleague.form("/waiting", "Deny"), id=id)


async def test_each_platform_shows_a_direct_chat_to_its_person_alone(team, model, reader):
    await reader.start(approvals={"by": "requester"})
    await ask_to_restart(team, model, team.member, team.direct(team.member), "hush")
    member, admin = [await reader.sign_in(team, each) for each in (team.member, team.admin)]
    assert texts(await admin.page("/waiting"), "#requests li") == ["Nothing waits for a person."]
    model.script("It is back.")
    assert "Approved by" in await member.press("/waiting", "Approve")


async def test_a_group_whose_past_is_hidden_is_an_outline(telegram, model, reader):
    await reader.start()
    await ask_to_restart(telegram, model, telegram.member, telegram.channel)
    page = await (await reader.sign_in(telegram, telegram.admin)).page("/waiting")
    assert texts(page, "#requests .bubble") == ["Hidden: private"]


async def test_a_platform_that_does_not_answer_hides_its_chats_and_says_so(slack, model, reader):
    await reader.start()
    await ask_to_restart(slack, model, slack.member, slack.channel)
    owner = await reader.sign_in(slack, slack.owner)
    await owner.page("/audit")
    slack.server.fail("other", *[Fault("server_error")] * 3)
    page = await owner.page("/waiting")
    assert texts(page, "#requests .bubble") == ["Hidden: private"]
    assert "some may be hidden" in texts(page, "#unsure")[0]


async def test_more_spending_is_allowed_by_an_owner(slack, model, reader):
    await reader.start(budgets={"user_day": 0.000001, "when_spent": "ask"})
    owner = await reader.sign_in(slack, slack.owner)
    await slack.tell(slack.member, slack.channel, "Hello")
    assert "Approved by" in await owner.press("/waiting", "Approve")


async def test_an_action_that_waits_in_line_says_so(slack, model, reader):
    await reader.start(groups={"sre": [f"slack:{slack.server.user_group('sre', slack.member)}"]})
    await ask_to_restart(slack, model, slack.member, slack.channel)
    admin = await reader.sign_in(slack, slack.admin)
    form, held = await admin.form("/waiting", "Approve"), Fault("held")
    slack.server.fail("groups", held)  # so that /whoami holds up the channel's commands
    await slack.tell(slack.colleague, slack.channel, "!whoami")
    await held.reached.wait()
    response = await admin.client.post("/act", data=form, follow_redirects=True)
    assert "Not answered yet" in response.text
    assert (await reader.client.get(response.url)).status_code == 400
    held.release.set()
    await admin.once(str(response.url), "#outcome", "Approved by")


async def test_a_private_thread_is_a_channel_of_its_own(discord, model, reader):
    await reader.start()
    thread = await discord.server.private_thread(discord.channel)
    discord.server.remove(discord.colleague, thread)
    await ask_to_restart(discord, model, discord.member, thread)
    for person, seen in ((discord.member, ["host db1"]), (discord.colleague, [])):
        page = await (await reader.sign_in(discord, person)).page("/waiting")
        assert texts(page, "#requests .bubble") == seen


async def test_a_direct_chats_card_is_decided_where_it_was_sent(slack, model, reader):
    await reader.start(approvals={"to": f"slack:{slack.channel.channel}"})
    await ask_to_restart(slack, model, slack.member, slack.direct(slack.member))
    admin = await reader.sign_in(slack, slack.admin)
    assert not (await admin.page("/waiting")).select("#requests a")
    model.script("It is back.")
    await slack.after(admin.press("/waiting", "Approve"), "It is back.")


async def test_stop_ends_the_turn_that_the_page_showed_and_no_later_one(slack, model, reader):
    await reader.start()
    member, thread = await reader.sign_in(slack, slack.member), await slack.thread()
    id, first, never = f"slack:{thread.channel}:t:{thread.thread}", asyncio.Event(), asyncio.Event()
    model.script(Reply("One.", hold=first), Reply("Two.", hold=never))
    await slack.tell(slack.member, thread, "First")
    await until(lambda: model.requests)
    stale = await member.form("/session", "Stop this turn", id=id)
    await slack.tell(slack.member, thread, "Second")
    first.set()
    await until(lambda: len(model.requests) == 2)
    assert "no longer" in await member.send(stale)
    assert "Stopping." in await member.press("/session", "Stop this turn", id=id)

    card = await ask_to_restart(slack, model, slack.member, thread)
    assert "Stopping." in await member.press("/session", "Stop this turn", id=id)
    await until(lambda: "Stopped by" in card.text)


async def test_a_workflow_is_approved_or_stopped_by_those_who_could_in_chat(rig, slack, reader):
    rig.write("ops.py", WORKFLOW)
    await reader.start()
    other, admin = [await reader.sign_in(slack, each) for each in (slack.colleague, slack.admin)]
    await slack.ask(slack.member, slack.channel, "!ship", "Ship it?")
    assert "Only an admin" in await other.press("/waiting", "Stop")
    id = (await admin.form("/waiting", "Stop"))["id"]
    assert "Stopped /ship" in await admin.press("/session", "Stop this workflow", id=id)
    await slack.ask(slack.member, slack.channel, "!ship", "Ship it?")
    await slack.after(admin.press("/waiting", "Approve"), "Shipped.")


async def test_an_undelivered_reply_is_resent_or_dismissed(slack, store, reader):
    await reader.start(adapters={"slack": {"stream": False}})
    member, other = [await reader.sign_in(slack, each) for each in (slack.member, slack.colleague)]
    for word, button in (("lost", "Resend"), ("stale", "Dismiss")):
        slack.server.fail("send", Fault("forbidden"))
        await slack.tell(slack.member, slack.channel, word)
        assert "Only the person" in await other.press("/waiting", button)
        assert (await member.press("/waiting", button)).startswith("Done")
    await slack.server.shown("lost")
    await member.once("/waiting", "#replies", "No reply was set aside")
    assert [each.text.split()[-1] for each in slack.server.posted[2:]] == ["lost"]


async def test_a_private_reply_is_read_by_its_person_alone_and_resent_to_them(slack, reader):
    await reader.start()
    owner, member = [await reader.sign_in(slack, each) for each in (slack.owner, slack.member)]
    slack.server.fail("send", Fault("forbidden"))
    await slack.tell(slack.member, slack.channel, "!usage")
    await member.once("/waiting", "#replies", "You have spent")
    for other in (owner, reader):
        assert texts(await other.page("/waiting"), "#replies .bubble") == ["Hidden: private"]

    chat = slack.direct(slack.owner)
    listed = await slack.ask(slack.owner, chat, "!undelivered", "resend ID")
    assert "spent" not in listed.text
    id = listed.text[:8]
    await slack.ask(slack.admin, slack.channel, f"!undelivered resend {id}", "Only the person")
    await slack.ask(slack.owner, chat, "!undelivered resend 12", "No undelivered reply has")
    sent = await slack.ask(slack.owner, chat, f"!undelivered Resend “{id.upper()}”", "have spent")
    assert sent.chat.channel == slack.direct(slack.member).channel


async def test_an_admin_signs_in_approves_and_signs_out_in_a_browser(slack, model, reader, page):
    admin = slack.server.person(markup("admin"), admin=True)
    await reader.start()
    await ask_to_restart(slack, model, slack.member, slack.channel, "db1")
    await page.goto(await link_for(slack, admin))
    await expect(page.locator("main b")).to_have_text(markup("admin"))
    await page.click("text=Sign in")
    await expect(page.locator("header bdi")).to_have_text(markup("admin"))
    await page.click("nav >> text=Waiting")
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    model.script("It is back.")
    await page.dblclick("button:text('Approve')")
    await expect(page.locator("#outcome")).to_contain_text("Approved by")
    assert await page.locator("u").count() == 0
    await slack.server.shown("It is back.")
    await page.click("text=Sign out")
    await expect(page.locator("main")).to_contain_text("/dashboard")
