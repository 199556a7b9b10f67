"""What a company has set up around its bot: 100 rules, and a plugin with 50 handlers."""

from itertools import cycle, islice

TEAMS = ("sre", "data", "web", "mobile", "security")
TOOLS = ("kube_logs", "kube_restart", "sql_query", "page_team")
COMMANDS = (
    *("health", "deploy", "rollback", "restart", "resize", "drain", "freeze", "thaw", "tail"),
    *("flag", "oncall", "silence", "backup", "restore", "migrate", "purge", "rotate", "canary"),
    *("promote", "incident"),
)
PATTERNS = (
    r"\bOPS-(\d+)",
    r"\b(?:INC|SEV)-?(\d+)\b",
    r"(?i)\bwho(?:'s| is) on ?call\b",
    r"https://github\.com/([\w-]+)/([\w-]+)/pull/(\d+)",
    r"(?i)\bCVE-\d{4}-\d+",
    r"(\w+)\+\+",
    r"(?i)\b(outage|is down|sev ?1)\b",
    r"\bAKIA[0-9A-Z]{16}\b",
    r"\bgo/([\w-]+)",
    r"(?i)^standup:",
    r"(?i)\bwi-?fi password\b",
    r"\b[0-9a-f]{40}\b",
    r"\b[A-Z]{2,5}-\d+\b",
    r"(?i)\brunbook for (\w+)",
    r"Traceback \(most recent call last\)",
)
EMOJI = ("ticket", "eyes", "fire", "bug", "pushpin", "rocket")
JOINS, TIMERS = 4, 5

_IDS = {"telegram": ("telegram:9{:03}", "telegram:-9{:03}"), "slack": ("slack:U9{}", "slack:C9{}")}
"""How each platform writes a person and a place. None of these takes part in a benchmark."""


def plugin(platform):
    """Write the plugin. Its patterns listen everywhere, so that every message is searched."""
    place = _IDS[platform][1].format
    status = 'f"{service} is fine. END"'
    functions = [
        *(("tool", name, "service: str", status) for name in TOOLS),
        *(("command", name, "service: str", status) for name in COMMANDS),
        *((f"on_message({it!r})", f"heard{n}", "", "'Seen.'") for n, it in enumerate(PATTERNS)),
        *((f"on_reaction({it!r})", f"on_{it}", "", "'Filed.'") for it in EMOJI),
        *((f"on_join(at={place(n)!r})", f"greet{n}", "", "'Hello.'") for n in range(JOINS)),
        *(
            (f"every('0 {n} 1 1 *', to={place(n)!r})", f"report{n}", "", "'All is well.'")
            for n in range(TIMERS)
        ),
    ]
    return (
        "from trunkline.agents import tool\n"
        "from trunkline.bot import command, every, on_join, on_message, on_reaction\n"
    ) + "".join(
        f'\n@{decorator}\nasync def {name}({takes}) -> str:\n    "Do it."\n    return {gives}\n'
        for decorator, name, takes, gives in functions
    )


def tables(platform):
    """Give the groups and the rules. Several cover the agent and /health, and none stops them."""
    person, place = (each.format for each in _IDS[platform])
    groups = {team: [person(10 * n + m) for m in range(10)] for n, team in enumerate(TEAMS)}
    subjects = [
        *({"tool": name} for name in ("kube_*", *TOOLS)),
        *({"command": name} for name in COMMANDS),
    ]
    rules = [
        subject | terms
        for n, (subject, team) in enumerate(zip(subjects, cycle(TEAMS)))
        for terms in _terms(team, place(n))
    ]
    others = [
        {"tool": "bash", "unless": {"who": ["sre"]}},
        {"tool": "webfetch", "arguments": {"url": "*.internal/*"}},
        {"tool": "write", "arguments": {"path": "prod/*"}},
        {"handler": "heard*", "who": ["mobile"]},
        {"agent": "*", "who": ["security"]},
    ]
    rules += [
        {**rule, "verdict": "deny", "at": [place(n)]}
        for n, rule in enumerate(islice(cycle(others), 100 - len(rules)))
    ]
    return {"groups": groups, "rules": rules, "bot": {"plugins": ["company.py"]}}


def _terms(team, place):
    return (
        {"verdict": "deny", "arguments": {"service": f"{team}-*"}, "unless": {"who": [team]}},
        {"verdict": "ask", "arguments": {"service": "prod*"}, "by": team, "approvers": 2},
        {"verdict": "deny", "at": [place], "unless": {"who": [team, "admin"]}},
    )
