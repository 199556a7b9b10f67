"""The API's addresses, its tokens, and what each failure is answered with."""

from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from trunkline.bindings.errors import TrunklineError, Unavailable
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.errors import Refused
from trunkline.bot.features.api import messages, reading, streams
from trunkline.bot.features.api.exchange import Declined, answer
from trunkline.bot.features.api.watches import Watches
from trunkline.bot.operations.invoking import QueueFull
from trunkline.bot.operations.targets import NoSuchSession
from trunkline.bot.operations.web_access import bearer, right_of
from trunkline.bot.services.services import Services

_SESSION = "/sessions/{id:[^/]+(?:/[0-9]+)*}"
_STATUSES = {NoSuchSession: 404, Refused: 403, QueueFull: 429}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    503: {"Retry-After": "5"},
}


def api(parts: Services) -> web.Application:
    watches, complain = Watches(), OutageLog()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _authorize(parts, request)
            return await handler(request)
        except Declined as declined:
            return _failure(declined.status, str(declined))
        except Unavailable as error:
            complain(error)
            return _failure(503, "The store is not answering. Try again, with the same key.")
        except TrunklineError as error:
            return _failure(_STATUSES.get(type(error), 400), parts.kit.redact(str(error)))
        except web.HTTPClientError as error:
            response = _failure(error.status, f"{error.reason}.")
            response.headers.extend((k, v) for k, v in error.headers.items() if k == "Allow")
            return response

    app = web.Application(middlewares=[guard])
    app.on_shutdown.append(watches.close)
    reads: dict[str, Handler] = {
        "/sessions": partial(reading.sessions, parts),
        _SESSION: partial(reading.session, parts),
        _SESSION + "/log": partial(reading.log, parts),
        _SESSION + "/events": partial(streams.of_session, parts, watches),
        _SESSION + "/messages/{key}": partial(messages.fetch, parts, watches),
        _SESSION + "/messages/{key}/events": partial(streams.of_one_message, parts, watches),
        "/bindings": partial(reading.bindings, parts),
        "/bindings/{at}": partial(reading.bindings_at, parts),
        "/usage": partial(reading.usage, parts),
    }
    app.add_routes([web.get(path, read, allow_head=False) for path, read in reads.items()])
    app.add_routes([web.post(_SESSION + "/messages", partial(messages.send, parts, watches))])
    return app


def _authorize(parts: Services, request: web.Request) -> None:
    right = right_of(parts.config.tables.http, bearer(request))
    if not right:
        raise Declined(401, "Send http.token or http.write_token as Authorization: Bearer TOKEN.")
    if request.method != "GET" and right != "write":
        raise Declined(403, "That token can only read. Sending needs http.write_token.")


def _failure(status: int, reason: str) -> web.Response:
    response = answer({"error": reason}, status)
    response.headers.extend(_HEADERS.get(status, {}))
    return response
