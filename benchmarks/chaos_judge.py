"""Counts what a chaos run has broken, and what it has covered."""

import re
import sys
from collections import Counter
from datetime import datetime

from chaos_cast import LIMIT


async def judge(run):
    """Give the counts that must be 0, and others that show what the run covered."""
    folder, everybody, provider = run.cluster.folder, run.everybody, run.provider
    effects = [line.split() for line in (folder / "effects").read_text().splitlines()]
    runs = Counter((name, step) for name, step, _ in effects)
    approved = {name for each in everybody for name in each.approved}
    stops = dict(each.stopped for each in run.stoppers)
    calls = [*provider.calls, *((name, float(at)) for name, _, at in effects)]
    late = {name: at for name, at in calls if at > stops.get(name, at)}
    for name, at in late.items():
        when = datetime.fromtimestamp(at).time()
        print(f"{name} made a call at {when}, {at - stops[name]:.2f} s late", file=sys.stderr)
    charged, billed = await run.cluster.charged(), Counter()
    for name, dollars in provider.billed.items():
        billed[run.senders[name].id] += dollars
    spent = [max(charged[e.id], billed[e.id]) for e in run.talkers if e.kind == "spend"]
    charge, bill = sum(charged.values()), billed.total()
    copies, unexplained = _copies(run)
    for each in everybody:
        if each.lost or not each.in_order or (each.stopped and each.stopped[0] in late):
            shown = [post.text.replace("word ", "") for post in each.posts]
            print(f"In {each.chat}\nSent {each.expected}\nShown {shown}", file=sys.stderr)

    def saying(*words):
        return sum(len(each.shows(*words)) for each in everybody)

    must_be_zero = {
        "lost": sum(each.lost for each in everybody),
        "tools and steps run twice": sum(times > 1 for times in runs.values()),
        "run unapproved": sum(s == "approved" and n not in approved for n, s in runs),
        "calls after a stop": sum(at > stops.get(name, at) for name, at in calls),
        "conversations out of order": sum(not each.in_order for each in everybody),
        "overspent": sum(each > LIMIT for each in spent),
        "people charged less than billed": sum(charged[p] < billed[p] for p in billed),
        "charged over twice the bill": int(charge > 2 * bill),
        "duplicates on Slack": copies["slack"],
        "duplicates on Discord": copies["discord"],
        "duplicates on Matrix": copies["matrix"],
        "duplicates on Telegram with no send of unknown outcome": unexplained,
    }
    others = {
        "answers owed": sum(len(each.expected) for each in everybody),
        "given up after five crashes, with a notice": sum(each.given_up for each in everybody),
        "duplicates on Telegram": copies["telegram"],
        "messages on Matrix": sum(len(e.expected) for e in everybody if e.server.name == "matrix"),
        "tools and steps run": len(runs),
        "reported as of unknown outcome": saying("outcome is unknown"),
        "approvals": len(approved),
        "turns with a subagent": sum("subagent" in name for name in provider.billed),
        "workflows": sum("workflow" in name for name in provider.billed),
        "stops": len(stops),
        "schedules": len(run.schedulers),
        "requests that the provider turned away": provider.turned_away,
        "turns stopped by a budget": saying("budget stopped me"),
        f"most spent by one person, of ${LIMIT}": f"${max(spent):.4f}",
        "billed": f"${bill:.2f}",
        "charged": f"${charge:.2f}",
    }
    return must_be_zero, others


def _copies(run):
    log = (run.cluster.folder / "replicas.log").read_text()
    resent = re.findall(r"INFO (\S+): an earlier send left no trace", log)
    copies, unexplained = Counter(), 0
    for each in run.everybody:
        copies[each.server.name] += each.copies
        if each.server.name == "telegram":
            last = f"u:{each.person.id}" if each.chat.direct else f"t:{each.chat.thread}"
            lanes = re.compile(rf"telegram:{each.chat.channel}:{last}\b")
            unexplained += max(each.copies - sum(bool(lanes.search(r)) for r in resent), 0)
    return copies, unexplained
