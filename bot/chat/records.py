"""Lists what the chat layer stores, for erasure and retention."""

from typing import Any

from trunkline.bot.chat import runner
from trunkline.bot.chat.inbound import admission, albums, backfill, threads
from trunkline.bot.chat.turns import answer, host, turn
from trunkline.bot.store.record import Record

RECORDS: tuple[Record[Any], ...] = (
    *admission.RECORDS,
    *albums.RECORDS,
    *backfill.RECORDS,
    *threads.RECORDS,
    *runner.RECORDS,
    *answer.RECORDS,
    *host.RECORDS,
    *turn.RECORDS,
)
