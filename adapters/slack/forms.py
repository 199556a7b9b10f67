"""Shows a form as a Slack modal, and reads what a person submits in it."""

import asyncio
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trunkline.adapters.errors import PlatformError
from trunkline.adapters.forms import Form, FormField, FormLimits, opens_form, submission
from trunkline.adapters.messages import Incoming, Place, native_command
from trunkline.adapters.protocol import Inbox
from trunkline.adapters.slack.incoming import Payload
from trunkline.adapters.slack.sdk import Client
from trunkline.bindings.errors import Unavailable, shortened

logger = logging.getLogger(__name__)

FORM_LIMITS = FormLimits(fields=100, label=255, hint=2000, text=3000, choices=100, choice=75)
MODAL = "trunkline_form"
"""The `callback_id` of our modals."""

_TITLE_LIMIT = 24
_INPUT = "input"
_OPEN_SECONDS = 2.5  # of the 3 for which a click's trigger is good


class Modals:
    """Opens a modal for a click, and tells Slack what is wrong with a submission."""

    def __init__(self, client: Client, inbox: Inbox) -> None:
        self._client = client
        self._inbox = inbox

    async def open(self, click: Incoming) -> bool:
        """Open the form behind a button. Without one, return False: the click is a command."""
        if not opens_form(click.text):
            return False
        try:
            async with asyncio.timeout(_OPEN_SECONDS):
                if form := await self._inbox.form_for(click.place, click.text):
                    view = _view(form, click.place)
                    await self._client.views_open(trigger_id=click.key, view=view)
        except (PlatformError, Unavailable, TimeoutError) as error:
            logger.warning("A form did not open, so it is asked field by field: %r", error)
            return False
        return form is not None

    async def errors(self, body: Payload) -> dict[str, str]:
        """Say what is wrong with a submission, by block. Slack shows errors only under inputs."""
        sent, names = read_submission(body), [block["block_id"] for block in body["view"]["blocks"]]
        errors: dict[str, str] = {}
        for name, problem in (await self._inbox.check_form(sent.place, sent.text)).items():
            block = name if name in names else names[0]
            errors[block] = f"{errors.get(block, '')} {problem}".lstrip()
        return errors


def read_submission(body: Payload) -> Incoming:
    """Read a submitted modal. Slack does not say where it was opened, so the modal itself does."""
    view = body["view"]
    command, channel, thread, direct = json.loads(view["private_metadata"])
    place = Place(channel=channel, thread=thread, user=body["user"]["id"], direct=direct)
    values = {name: _value(block[_INPUT]) for name, block in view["state"]["values"].items()}
    return native_command(view["id"], place, submission(command, values))


def _value(state: Payload) -> str | list[str]:
    if "selected_options" in state:
        return [option["value"] for option in state["selected_options"] or ()]
    chosen: Mapping[str, str] = state.get("selected_option") or {}
    return chosen.get("value") or state.get("selected_date") or state.get("value") or ""


def _view(form: Form, place: Place) -> dict[str, Any]:
    title = shortened(form.title, _TITLE_LIMIT)
    return {
        "type": "modal",
        "callback_id": MODAL,
        "private_metadata": json.dumps([form.command, place.channel, place.thread, place.direct]),
        "title": plain_text(title),
        "submit": plain_text("Submit"),
        "close": plain_text("Close"),
        "blocks": [*map(_block, form.fields)],
    }


def _block(field: FormField) -> dict[str, Any]:
    if field.problem:  # a modal cannot open with errors, and the card shows this one whole
        field = replace(field, hint=f"{field.problem} {field.hint}".strip()[: FORM_LIMITS.hint])
    block = {
        "type": "input",
        "block_id": field.name,
        "label": plain_text(field.label),
        "optional": not field.required,
        "element": {"action_id": _INPUT, **{k: v for k, v in _element(field).items() if v}},
    }
    return block | {"hint": plain_text(field.hint)} if field.hint else block


def _element(field: FormField) -> dict[str, Any]:
    options, chosen = [*map(_option, field.choices)], [*map(_option, field.initial)]
    text = "".join(field.initial)
    match field.kind:
        case "choices":
            return {"type": "multi_static_select", "options": options, "initial_options": chosen}
        case "choice":
            first = next(iter(chosen), None)
            return {"type": "static_select", "options": options, "initial_option": first}
        case "date":
            return {"type": "datepicker", "initial_date": text}
        case _:
            return {
                "type": "plain_text_input",
                "multiline": field.kind == "text",
                "max_length": min(field.max_length or FORM_LIMITS.text, FORM_LIMITS.text),
                "initial_value": text,
            }


def _option(label: str) -> dict[str, Any]:
    return {"text": plain_text(label), "value": label}


def plain_text(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}
