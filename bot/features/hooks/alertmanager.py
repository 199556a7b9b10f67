"""Reads a webhook from Alertmanager, or from Grafana, which adds a few fields to its format."""

from collections.abc import Mapping, Sequence

from trunkline.bindings.values import value_class
from trunkline.bot.features.hooks.notification import BadPayload, Report, text_at

_REPEATED = ("alerts", "title", "message", "state")
"""Grafana's last three only say again what is in the alerts."""


@value_class
class _Alert:
    fields: Mapping[str, object]

    @property
    def resolved(self) -> bool:
        return self.fields.get("status") == "resolved"

    @property
    def labels(self) -> dict[str, str]:
        return _labels(self.fields.get("labels"))

    @property
    def words(self) -> str:
        notes = _labels(self.fields.get("annotations"))
        return notes.get("summary") or notes.get("description") or notes.get("message", "")

    @property
    def state(self) -> str:
        """Identify the alert, leaving out what changes at each evaluation: its annotations and,
        while it fires, its end."""
        end = self.fields.get("endsAt") if self.resolved else None
        return repr((sorted(self.labels.items()), self.fields.get("startsAt"), self.resolved, end))


def read(payload: object) -> Report:
    listed = payload.get("alerts") if isinstance(payload, dict) else None
    if not (listed and isinstance(listed, list) and all(isinstance(a, dict) for a in listed)):
        raise BadPayload(
            'This hook\'s format is "alertmanager", and the body has no list of alerts. '
            'For other JSON, set format = "json".'
        )
    assert isinstance(payload, dict)
    alerts = sorted(map(_Alert, listed), key=lambda alert: alert.resolved)
    # With max_alerts, the ones that were left out may be the ones that still fire.
    resolved = payload.get("status", "resolved" if alerts[0].resolved else "") == "resolved"
    common = dict(set.intersection(*(set(alert.labels.items()) for alert in alerts)))
    first, cut = alerts[0].fields, payload.get("truncatedAlerts")
    return Report(
        title=_title(alerts, common, resolved=resolved),
        alert=_names(alerts),
        lines=[*_lines(alerts, common), f"… and {cut} that the sender left out" if cut else ""],
        links={
            "Runbook": text_at(first, "annotations", "runbook_url"),
            "Source": text_at(first, "generatorURL"),
            "Dashboard": text_at(first, "panelURL") or text_at(first, "dashboardURL"),
            "Silence": "" if resolved else text_at(first, "silenceURL"),
        },
        payload={
            **{key: value for key, value in payload.items() if key not in _REPEATED},
            "alerts": [alert.fields for alert in alerts],
        },
        identity=(resolved, sorted(alert.state for alert in alerts), cut),
        group=(  # not by externalURL, which differs between the peers of a cluster
            text_at(payload, "orgId"),
            text_at(payload, "groupKey")
            or sorted((_labels(payload.get("groupLabels")) or common).items()),
        ),
        occasion="resolution" if resolved else "news",
    )


def _names(alerts: Sequence[_Alert]) -> str:
    return ", ".join(dict.fromkeys(alert.labels.get("alertname") or "alert" for alert in alerts))


def _title(alerts: Sequence[_Alert], common: Mapping[str, str], *, resolved: bool) -> str:
    names = _names(alerts)
    if resolved:
        return f"✅ Resolved: {names}"
    firing = sum(not alert.resolved for alert in alerts)
    count = f" ({firing:,})" if firing > 1 else ""
    severity = f" [{common['severity']}]" if common.get("severity") else ""
    return f"🔥 Firing{count}: {names}{severity}"


def _lines(alerts: Sequence[_Alert], common: Mapping[str, str]) -> list[str]:
    """List what the alerts share, and then each alert on a line."""
    shared = _pairs({k: v for k, v in common.items() if k not in ("alertname", "severity")})
    same_words = len({alert.words for alert in alerts}) == 1
    lines = [alerts[0].words if same_words else "", shared]
    for alert in alerts if len(alerts) > 1 else ():
        own = _pairs({k: v for k, v in alert.labels.items() if k not in common})
        state = "resolved" if alert.resolved and not alerts[0].resolved else ""
        parts = [state, own, "" if same_words else alert.words]
        lines.append("• " + ": ".join(filter(None, parts)))
    return lines


def _labels(value: object) -> dict[str, str]:
    return {key: text_at(value, key) for key in value} if isinstance(value, dict) else {}


def _pairs(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(labels.items()))
