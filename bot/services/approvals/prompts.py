"""Words the part of a question's card that asks: its choices, or one field, and their buttons."""

from collections.abc import Collection

from trunkline.adapters.forms import OPEN
from trunkline.adapters.markdown import escape
from trunkline.adapters.messages import Button
from trunkline.bindings.errors import shortened
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import plain
from trunkline.bot.services.approvals.requests import ApprovalRequest
from trunkline.bot.services.forms.fields import Typed
from trunkline.bot.services.forms.filling import Sheet
from trunkline.bot.services.forms.models import WHOLE
from trunkline.bot.services.forms.reading import KEEP, SKIP

_MOST_BUTTONS = 23
"""With Keep and Skip, that is all that a message holds."""
_LONGEST_BUTTON = 75
_LONGEST_SHOWN = 300
_EXAMPLES = {
    "integer": "A whole number.",
    "number": "A number.",
    "decimal": "A number.",
    "date": "A date, such as 2031-12-24.",
    "time": "A time, such as 14:30.",
    "date-time": "A date and a time, such as 2031-12-24 14:30.",
}


@value_class
class Prompt:
    """Holds the Markdown and the buttons with which a card asks."""

    text: str
    """It follows the question, and stays on the card once that is answered."""
    hint: str
    buttons: tuple[Button, ...]


def prompt_of(request: ApprovalRequest) -> Prompt:
    ask, sheet = request.ask, request.sheet
    if sheet and sheet.filling.in_modal:
        text = _what_is_wrong(sheet)
        hint = "Press the button to fill it in."
        if text:
            hint = "Press the button to correct it. Your answers are kept."
        button = Button("Fill in", f"/answer {ask.id} {OPEN}")
        return Prompt(text, f"{hint} To decline, use `/deny {ask.id}`.", (button,))
    hint = f"{_how(request)} with your answer, or use `/answer {ask.id} …`."
    if sheet:
        return _field_prompt(request, sheet, f"{hint} To decline, use `/deny {ask.id}`.")
    numbered = [(number, text) for number, text in enumerate(ask.options, 1) if text.strip()]
    if not _fit_buttons(ask.options):
        return Prompt(_numbered(ask.options), hint, ())
    return Prompt("", hint, tuple(Button(text, f"/answer {ask.id} #{n}") for n, text in numbered))


def as_shown(typed: Typed) -> str:
    """Spell an answer for a card, in plain text."""
    text = typed if isinstance(typed, str) else ", ".join(typed)
    return shortened(text, _LONGEST_SHOWN)


def _how(request: ApprovalRequest) -> str:
    place = request.asked_in.place
    if not place or place.direct:
        return "Reply"
    # Once a second person has spoken in a thread, only a mention reaches the agent.
    return "Reply to this message" if request.is_by_code else "Mention me"


def _what_is_wrong(sheet: Sheet) -> str:
    labels = {WHOLE: "", **{name: f"{field.label}: " for name, field in sheet.fields.items()}}
    problems = sheet.filling.problems.items()
    return plain("\n".join(f"{labels[name]}{problem}" for name, problem in problems)).text


def _field_prompt(request: ApprovalRequest, sheet: Sheet, hint: str) -> Prompt:
    field, number = sheet.current, sheet.number_of(sheet.current)
    has_buttons = not field.several and _fit_buttons(field.choices)
    offered = {str(n): label for n, label in enumerate(field.choices, 1)} if has_buttons else {}
    notes = [_EXAMPLES.get(field.type, "")]
    if field.several:
        notes.append("You may give several, with commas between them.")
    if sheet.can_keep(field):
        offered[KEEP] = "Keep"
        notes.append(f'Say "{KEEP}" for: {as_shown(sheet.filling.answers[field.name])}')
    elif not field.required:
        offered[SKIP] = "Skip"
        instead = f"for: {as_shown(field.default)}" if field.default else "to leave it out."
        notes.append(f'Say "{SKIP}" {instead}')
    # A terminal numbers its buttons, and would take an answer of 1 for the first.
    if request.asked_in.operator and not (field.choices and has_buttons):
        offered = {}
    lines = [
        plain(sheet.filling.problems.get(WHOLE, "")).text,
        f"**{escape(field.label)}** ({number} of {len(sheet.fields)})",
        plain(sheet.problem_of(field) and f"That will not do. {sheet.problem_of(field)}").text,
        plain(field.hint).text,
        plain(" ".join(filter(None, notes))).text,
        "" if has_buttons else _numbered(field.choices),
    ]
    command = f"/answer {request.ask.id} #{number}"
    buttons = tuple(Button(label, f"{command}.{key}") for key, label in offered.items())
    return Prompt("\n".join(filter(None, lines)), hint, buttons)


def _fit_buttons(labels: Collection[str]) -> bool:
    return len(labels) <= _MOST_BUTTONS and all(len(each) <= _LONGEST_BUTTON for each in labels)


def _numbered(labels: Collection[str]) -> str:
    return plain("\n".join(f"{number}. {label}" for number, label in enumerate(labels, 1))).text
