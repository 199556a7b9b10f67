"""A bot with a hook, and something that posts to it."""

import json

import httpx
import pytest
from ports import free_port

from trunkline.bot.testing import until


class Sender:
    secret = "the-hooks-secret"

    def __init__(self, rig, client):
        self.rig = rig
        self.client = client
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/hooks/alerts"

    def configure(self, team, **hook):
        to = f"{team.name}:{team.channel.channel}"
        hook = {"to": to, "format": "alertmanager", "secret": self.secret, **hook}
        self.rig.configure(http={"listen": f"127.0.0.1:{self.port}"}, hooks={"alerts": hook})

    async def start(self, team, **hook):
        self.configure(team, **hook)
        await self.rig.start()

    async def post(self, body, headers=None, url=None):
        content = json.dumps(body) if isinstance(body, dict | list) else body
        headers = {"Authorization": f"Bearer {self.secret}"} if headers is None else headers
        return await self.client.post(url or self.url, content=content, headers=headers)

    async def send(self, body, **how):
        """Returns "accepted" or "repeat"."""
        response = await self.post(body, **how)
        assert response.status_code == 202, response.text
        return response.json()["status"]

    async def asked(self, count):
        await until(lambda: len(self.rig.model.requests) >= count)
        return self.rig.model.requests[count - 1]

    @staticmethod
    def alerts(name="DiskFull", *, firing=("db1",), resolved=(), summary="The disk is 97% full."):
        """A notification of one group, as Alertmanager writes it."""
        states = {**dict.fromkeys(firing, "firing"), **dict.fromkeys(resolved, "resolved")}
        return {
            "version": "4",
            "groupKey": f'{{}}:{{alertname="{name}"}}',
            "status": "firing" if firing else "resolved",
            "truncatedAlerts": 0,
            "alerts": [
                {
                    "status": status,
                    "labels": {"alertname": name, "severity": "critical", "host": host},
                    "annotations": {"summary": summary},
                    "startsAt": "2026-03-02T03:12:00Z",
                    "endsAt": "0001-01-01T00:00:00Z",
                }
                for host, status in states.items()
            ],
        }


@pytest.fixture
async def sender(rig):
    async with httpx.AsyncClient(verify=False, timeout=30) as client:  # no certificates to load
        yield Sender(rig, client)


@pytest.fixture
def port():
    return free_port()
