"""Reads a webhook from GitHub."""

from collections.abc import Iterator, Mapping
from dataclasses import field

from trunkline.bindings.values import value_class
from trunkline.bot.features.hooks.notification import BadPayload, Occasion, Report, text_at


@value_class
class _Event:
    """Says where a kind of event keeps things, as dotted paths. The first that is found counts."""

    subject: str
    """The key of what it is about, if not the whole payload. Paths without a "/" start there."""
    name: str = "title name tag_name /ref"
    thread: str = "id"
    """What its thread's events have in common. Here every path counts."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """The summary's lines, by label."""


_COMMIT = {"branch": "head_branch check_suite.head_branch", "commit": "head_sha"}
_EVENTS = {
    "status": _Event("", "context", "sha context", {"": "description", "commit": "sha"}),
    "deployment": _Event(
        "deployment",
        "/deployment_status.environment environment",
        facts={"": "/deployment_status.description description", "ref": "ref", "commit": "sha"},
    ),
    "check_run": _Event("check_run", facts={"": "output.title output.summary", **_COMMIT}),
    "check_suite": _Event("check_suite", "app.name", facts=_COMMIT),
    "workflow_run": _Event("workflow_run", facts={"": "display_title", **_COMMIT}),
    "workflow_job": _Event("workflow_job", facts={"workflow": "workflow_name", **_COMMIT}),
    "dependabot_alert": _Event(
        "alert",
        "security_advisory.summary",
        "number",
        {
            "severity": "security_advisory.severity",
            "package": "dependency.package.name",
            "in": "dependency.manifest_path",
            "advisory": "security_advisory.cve_id security_advisory.ghsa_id",
            "patched in": "security_vulnerability.first_patched_version.identifier",
            "reason": "dismissed_reason",
        },
    ),
    "code_scanning_alert": _Event(
        "alert",
        "rule.description rule.id",
        "number",
        {
            "severity": "rule.security_severity_level rule.severity",
            "tool": "tool.name",
            "in": "most_recent_instance.location.path",
            "line": "most_recent_instance.location.start_line",
            "ref": "most_recent_instance.ref",
            "reason": "dismissed_reason",
        },
    ),
    "secret_scanning_alert": _Event(
        "alert",
        "secret_type_display_name secret_type",
        "number",
        {"validity": "validity", "in": "/location.details.path", "reason": "resolution"},
    ),
}
_SAME_AS = {
    "deployment_status": "deployment",
    "secret_scanning_alert_location": "secret_scanning_alert",
}
_SUBJECTS = (
    "pull_request",
    "issue",
    "discussion",
    "workflow_run",
    "release",
    "deployment",
    "alert",
)
"""The keys under which any other event holds what it is about."""
_OUTCOME = "conclusion /review.state /deployment_status.state /state /action"
_PAGE = "/comment.html_url /review.html_url html_url /compare /commit.html_url /repository.html_url"
_DETAILS = "/deployment_status.log_url /deployment_status.target_url /target_url details_url"
_ALERT_ENDS = ("fixed", "resolved", "dismissed", "auto_dismissed", "closed_by_user")
_PAGES = ("html_url", "target_url", "log_url", "details_url", "environment_url")
"""The addresses that are for people."""
_PROFILES = {
    **dict.fromkeys(("repository", "head_repository", "repo"), "full_name"),
    **dict.fromkeys(("sender", "user", "owner", "organization", "actor", "creator"), "login"),
}
"""Objects that say little but their name, and the key that it is under."""


def read(payload: object, event: str, delivery: str) -> Report:
    if not (event and isinstance(payload, dict)):
        raise BadPayload(
            'This hook\'s format is "github", which calls for a JSON object and the header '
            "X-GitHub-Event."
        )
    family = _SAME_AS.get(event, event)
    guess = next((key for key in _SUBJECTS if isinstance(payload.get(key), dict)), "none")
    kind = _EVENTS.get(family) or _Event(guess)
    subject = payload.get(kind.subject) if kind.subject else payload

    def first(paths: str) -> str:
        found = (
            text_at(payload if path[0] == "/" else subject, *path.lstrip("/").split("."))
            for path in paths.split()
        )
        return next(filter(None, found), "")

    where, action = first("/repository.full_name /organization.login"), first("/action")
    outcome = "merged" if action == "closed" and first("merged") == "True" else first(_OUTCOME)
    deed = f"{'issue' if event == 'issues' else event} {outcome}".replace("_", " ").strip()
    number, name = first("number"), first(kind.name).removeprefix("refs/heads/")
    sender = first("/sender.login")
    said = first("/comment.body /review.body") or (first("body") if action == "opened" else "")
    facts = [_fact(label, first(paths)) for label, paths in kind.facts.items()]
    page, details = first(_PAGE), first(_DETAILS)

    group: object = None
    if kind.subject in ("pull_request", "issue", "discussion"):  # a repository numbers them as one
        group = where, number
    elif kind.subject in ("workflow_run", "workflow_job"):
        group = where, "run", first("run_id id")
    elif all(names := [first(path) for path in kind.thread.split()]):
        group = where, family if family in _EVENTS else kind.subject, *names
    occasion: Occasion = "test" if event == "ping" else "news"
    if kind.subject == "alert" and action in _ALERT_ENDS:
        occasion = "resolution"
    about = " ".join(filter(None, [where, number and f"#{number}"]))
    return Report(
        title=f"{about} {deed}".strip() + (name and f": {name}"),
        alert=f"{about} {name}".strip() if kind.subject == "alert" else "",
        lines=[sender and f"by {sender}", said, *facts, *_failures(subject), *_commits(payload)],
        links={"Open on GitHub": page, "Details": "" if details == page else details},
        payload=_trimmed({"event": event, **payload}),
        identity=delivery or (event, payload),
        group=group,
        occasion=occasion,
    )


def _fact(label: str, text: str) -> str:
    shown = text[:7] if label == "commit" else text
    return f"{label}: {shown}" if label and shown else shown


def _trimmed(value: object) -> object:
    """Remove the API's addresses and people's profiles, which are most of a payload.

    The `secret` that a scan has found goes too, since no model should read it.
    """
    if isinstance(value, list):
        return [_trimmed(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: text_at(each, _PROFILES.get(key, "")) or _trimmed(each)
        for key, each in value.items()
        if key in _PAGES or not (key == "secret" or key.endswith(("url", "_links", "node_id")))
    }


def _failures(job: object) -> Iterator[str]:
    for step in _listed(job, "steps"):
        if text_at(step, "conclusion") == "failure":
            yield f"failed step: {text_at(step, 'name')}"


def _commits(payload: object) -> Iterator[str]:
    for commit in _listed(payload, "commits"):
        yield f"• {text_at(commit, 'id')[:7]} " + text_at(commit, "message").partition("\n")[0]


def _listed(value: object, key: str) -> list[object]:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, list) else []
