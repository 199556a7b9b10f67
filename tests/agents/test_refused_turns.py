"""A turn that the model refused stays in the log, and out of later requests."""

from trunkline.agents import Agent, AssistantMessage, Response, Session, tool
from trunkline.bot.testing import Call

REFUSAL = Response(AssistantMessage("I cannot help with that."), stop="refused")


@tool
def fetch(what: str) -> str:
    """Get something."""
    return f"here is {what}"


def heard(model):
    return [message.text for message in model.requests[-1].messages]


async def test_a_refused_turn_is_not_sent_again_even_after_a_restart(puppet, lines):
    model, log = puppet("Hello.", REFUSAL, "4"), lines()
    async with Session(Agent(model=model), log=log) as session:
        await session.run("hi")
        refused = await session.run("something flagged")
        assert (refused.status, refused.text) == ("failed", REFUSAL.message.text)
    async with Session(Agent(model=model), log=log) as session:
        assert (await session.run("what is 2+2?")).text == "4"
    assert heard(model) == ["hi", "Hello.", "what is 2+2?"]


async def test_the_model_still_learns_which_tools_ran_in_it(puppet):
    model = puppet(Call("fetch", {"what": "flagged"}), REFUSAL, "4")
    async with Session(Agent(model=model, tools=[fetch])) as session:
        await session.run("get it")
        await session.run("what is 2+2?")
    note, question = heard(model)
    assert (note.endswith("their effects stand: fetch]"), question) == (True, "what is 2+2?")
    assert "flagged" not in str(model.requests[-1].messages)


async def test_it_is_left_out_of_what_a_compaction_within_it_kept(puppet):
    model = puppet("word " * 1500, REFUSAL, "4", context=4000, max_output=100)
    async with Session(Agent(model=model)) as session:
        await session.run("talk " * 1000)
        await session.run("flagged " * 400)
        assert model.summarised
        await session.run("what is 2+2?")
    assert model.summary in heard(model)[0]
    assert "flagged" not in str(heard(model))
