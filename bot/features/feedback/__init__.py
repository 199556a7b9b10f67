"""Says how an answer came about, and takes ratings of it: `/why`, `/feedback`, 👍 and 👎."""

from functools import partial

from trunkline.bot.engine.work import WorkKind
from trunkline.bot.features.feedback.rating import Rater, Thumb
from trunkline.bot.features.feedback.receipt import Receipts
from trunkline.bot.services.commands import Command
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.services import Services


def feature(services: Services) -> Feature:
    rater, command = Rater(services), partial(Command, group="This conversation")
    why = command(
        "why", "Show how the last answer came about", Receipts(services).command, shows=True
    )
    feedback = command(
        "feedback",
        "Rate the last answer",
        rater.command,
        "good|bad [WORDS]",
        details="👍 or 👎 on an answer rates it too. The bot's owners can read your words.",
        example="bad it missed the second outage",
    )
    return Feature(
        commands=[why, feedback], work=[WorkKind(Thumb, rater.serve)], on_thumb=rater.notice
    )
