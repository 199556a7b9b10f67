"""Names the operator: whoever runs the CLI, and who acts as an owner."""

import os
import pwd
import uuid

from trunkline.bindings.delivery import person_id
from trunkline.bot.config.load import TERMINAL
from trunkline.bot.engine.work import Origin


def operator(conversation: str = "shell") -> Origin:
    """Make the origin of one thing that the operator does."""
    person = person_id(TERMINAL, user_name())
    return Origin(conversation=conversation, person=person, key=uuid.uuid4().hex, operator=True)


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container may run as a number with no account
        return str(os.getuid())
