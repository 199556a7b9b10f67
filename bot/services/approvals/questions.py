"""Takes answers to questions: a text, a choice, one field of a form, or a whole form."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from trunkline.adapters.forms import OPEN, Form
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import reply
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.approvals.cards import closed_card
from trunkline.bot.services.approvals.prompts import as_shown
from trunkline.bot.services.approvals.requests import ApprovalRequest
from trunkline.bot.services.approvals.service import Approvals
from trunkline.bot.services.forms.fields import Field, Typed, as_typed
from trunkline.bot.services.forms.filling import Filling, Sheet
from trunkline.bot.services.forms.reading import KEEP, SKIP, Wrong, chosen, labelled, read, word
from trunkline.bot.store.writes import Write

_BUTTON = re.compile(rf"#(\d{{1,4}})\.(\d{{1,2}}|{SKIP}|{KEEP})")
"""What a field's button sends. It names the field, so a second click cannot answer the next."""


@value_class
class Taken:
    """Holds the writes that apply an answer."""

    writes: list[Write]
    still_open: ApprovalRequest | None = None
    """The request as it then is, if it asks for more."""


@value_class
class Questions:
    """Checks who answers and what they give. Each method raises a sentence for them to read."""

    approvals: Approvals

    async def take_message(self, who: Origin, request: ApprovalRequest, text: str) -> Taken:
        """Take a text as the answer or, for a form, as that to the field that is being asked."""
        await self.approvals.check_may_answer(who, request)
        if sheet := request.sheet:
            return await self._take_field(who, request, sheet, _meant(sheet, text))
        if request.is_by_code and request.ask.options:
            try:
                text = chosen(request.ask.options, text)
            except Wrong as wrong:
                raise BadCommand(f"That will not do. {wrong} The question is still open.") from None
        return Taken(await self.approvals.decide(who, request, approved=True, text=text))

    async def take_command(self, who: Origin, request: ApprovalRequest, text: str) -> Taken:
        """Take what follows `/answer ID`, which may also come of a button or of a modal."""
        await self.approvals.check_may_answer(who, request)
        if not (sheet := request.sheet):
            options = {f"#{number}": each for number, each in enumerate(request.ask.options, 1)}
            return await self.take_message(who, request, options.get(text, text))
        if text == OPEN:  # the click has come this far, so no modal has opened
            filling = replace(sheet.filling, in_modal=False)
            return self._ask_on(request, filling, "The form did not open, so I will ask here.")
        if button := _BUTTON.fullmatch(text):
            return await self._take_field(who, request, sheet, _clicked(sheet, *button.groups()))
        if (answers := sheet.submitted(text)) is not None:
            return await self._go_on(who, request, sheet, sheet.given(answers))
        return await self.take_message(who, request, text)

    async def form_of(self, who: Origin, request: ApprovalRequest) -> Form | None:
        await self.approvals.check_may_answer(who, request)
        sheet = request.sheet
        return sheet.as_form(request.ask.id) if sheet and sheet.filling.in_modal else None

    async def problems_of(
        self, who: Origin, request: ApprovalRequest, text: str
    ) -> Mapping[str, str]:
        """Say what is wrong with a whole form, without taking it."""
        await self.approvals.check_may_answer(who, request)
        answers = sheet.submitted(text) if (sheet := request.sheet) else None
        return sheet.given(answers).problems if sheet and answers else {}

    def next_words(self, taken: Taken) -> str:
        """Give the next card's text, if there is no chat to post it in."""
        request = taken.still_open
        if not request or request.asked_in.place:
            return ""
        card = self.approvals.board.card(request, request.asked_in)
        return card.with_ids(card.text)

    async def _take_field(
        self, who: Origin, request: ApprovalRequest, sheet: Sheet, typed: Typed
    ) -> Taken:
        field = sheet.current
        filling = replace(sheet.given({field.name: typed}), in_modal=False)
        return await self._go_on(who, request, sheet, filling, _understood(field, typed))

    async def _go_on(
        self, who: Origin, request: ApprovalRequest, sheet: Sheet, now: Filling, shown: str = ""
    ) -> Taken:
        """Ask for what is still wanted, or close the request. Only `shown` appears on its card."""
        if now.wanted:
            return self._ask_on(request, now, f"Answered: {shown}" if shown else "Asked below.")
        values = json.dumps(sheet.values(now.answers)[0], ensure_ascii=False)
        decide = self.approvals.decide
        return Taken(await decide(who, request, approved=True, text=values, quoted=shown))

    def _ask_on(self, request: ApprovalRequest, filling: Filling, outcome: str) -> Taken:
        """Close the present card and post the next, since an edit would notify nobody."""
        closed = reply(request.asked_in, request.card_keys[-1], closed_card(request, outcome))
        request = replace(request, filling=filling, earlier_cards=request.earlier_cards + 1)
        return Taken([*closed, *self.approvals.board.update(request)], request)


def _meant(sheet: Sheet, text: str) -> Typed:
    """Put for `skip` and `keep` what they stand for, unless a choice has that name."""
    field = sheet.current
    if not labelled(field.choices, text):
        if word(text) == SKIP:
            return ""
        if word(text) == KEEP and sheet.can_keep(field):
            return sheet.filling.answers[field.name]
    return text


def _clicked(sheet: Sheet, number: str, button: str) -> Typed:
    field = sheet.current
    meanings: dict[str, Typed] = {str(n): label for n, label in enumerate(field.choices, 1)}
    meanings |= {SKIP: "", KEEP: sheet.filling.answers.get(field.name, "")}
    if int(number) != sheet.number_of(field) or button not in meanings:
        raise BadCommand(f"That button is out of date. I am now asking for: {field.label}.")
    return meanings[button]


def _understood(field: Field, typed: Typed) -> str:
    """Spell an answer as it was read. One that could not be read gives nothing."""
    if not typed:
        return "" if field.required else "(skipped)"
    with suppress(Wrong):
        return as_shown(as_typed(read(field, typed), field.choices))
    return ""
