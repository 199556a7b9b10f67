"""A bot's probes, and a collector that holds each body to OTLP's own schema."""

import asyncio

import aiohttp
import pytest
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from ports import free_port
from prometheus_client.parser import text_string_to_metric_families

from trunkline.bot.testing.server import LoopbackServer


class Port:
    def __init__(self, client):
        self._client = client
        self.address = f"127.0.0.1:{free_port()}"

    async def get(self, path, **headers):
        async with self._client.get(f"http://{self.address}{path}", headers=headers) as response:
            await response.read()
            return response

    async def readiness(self, wanted):
        """The first report of which `wanted` holds."""
        async with asyncio.timeout(20):
            while True:
                response = await self.get("/readyz")
                report = await response.json()
                assert response.status == (200 if report["ready"] else 503)
                if wanted(report):
                    return report
                await asyncio.sleep(0.02)

    async def metrics(self):
        """By name and label values, as in `tokens_total acme/large input`."""
        families = text_string_to_metric_families(await (await self.get("/metrics")).text())
        return {
            " ".join(
                [sample.name.removeprefix("trunkline_"), *sample.labels.values()]
            ): sample.value
            for family in families
            for sample in family.samples
        }


@pytest.fixture
async def new_port():
    async with aiohttp.ClientSession() as client:
        yield lambda: Port(client)


@pytest.fixture
def port(new_port):
    return new_port()


class Collector(LoopbackServer):
    def __init__(self):
        self.spans = []
        self.requests = []
        self.answer = lambda: web.Response(content_type="application/x-protobuf")
        self.open = asyncio.Event()
        self.open.set()

    def route(self, app):
        app.router.add_post("/otel/v1/traces", self._take)

    def named(self, prefix):
        return [span for span in self.spans if span["name"].startswith(prefix)]

    async def _take(self, request):
        self.requests.append(request.headers)
        await self.open.wait()
        if request.content_type != "application/x-protobuf":  # as Phoenix does
            return web.Response(status=415)
        if (response := self.answer()).status == 200:
            self.spans += self._read(await request.read())
        return response

    def _read(self, body):
        parsed = ExportTraceServiceRequest.FromString(body)
        (resource,) = MessageToDict(parsed, use_integers_for_enums=True)["resourceSpans"]
        (scope,) = resource["scopeSpans"]
        self.service = _attributes(resource["resource"])["service.name"]
        return [{**span, **_attributes(span)} for span in scope["spans"]]


def _attributes(holder):
    return {a["key"]: next(iter(a["value"].values())) for a in holder.get("attributes", ())}


@pytest.fixture
async def collector(rig):
    async with Collector() as collector:
        rig.configure(tracing={"url": f"{collector.url}/otel/"})
        yield collector
        await rig.stop()
