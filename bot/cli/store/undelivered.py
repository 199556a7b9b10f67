"""`trunkline store undelivered`: the replies of the last week that no platform would take."""

from trunkline.bot.operations.printing import print_json, print_table
from trunkline.bot.operations.undelivered import undelivered
from trunkline.bot.services.services import Services


async def show_undelivered(parts: Services, as_json: bool) -> None:
    table: list[list[object]] = [["at", "to", "why", "text"]]
    async for kept in undelivered(parts):
        at = kept.at.isoformat("T", "seconds")
        if as_json:
            print_json(
                {"at": at, "to": kept.to, "person": kept.person, "why": kept.why, "text": kept.text}
            )
        else:
            table.append([at, kept.to, kept.why, kept.text[:60]])
    if not as_json:
        print_table(table)
