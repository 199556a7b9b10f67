"""Answers past turns again, with another agent file or model: `trunkline replay`.

It is all in the command line, so a running bot gets nothing from it.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trunkline.bot.services.feature import Feature
    from trunkline.bot.services.services import Services


def feature(services: "Services") -> "Feature":
    from trunkline.bot.services.feature import Feature

    return Feature()
