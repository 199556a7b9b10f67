"""The cookie that a browser gets for a token: an expiry, signed with it. Any replica can check it.

The token itself is never in the cookie, so a cookie that leaks opens no API.
"""

import hmac
import time

from aiohttp import web

from trunkline.bot.config.tables import HttpSettings

_COOKIE = "trunkline_pass"
_SECONDS = 12 * 3600


def tokens(http: HttpSettings | None) -> list[str]:
    configured = (http.token, http.write_token) if http else ()
    return [each.get_secret_value() for each in configured if each]


def issue(token: str, request: web.Request, response: web.Response) -> None:
    response.set_cookie(
        _COOKIE,
        _signed(token, str(int(time.time()) + _SECONDS)),
        max_age=_SECONDS,
        httponly=True,
        samesite="Lax",  # so that a link in a chat works; no page changes anything
        secure=request.headers.get("Origin", "").startswith("https:"),  # true behind a proxy too
    )


def withdraw(response: web.Response) -> None:
    response.del_cookie(_COOKIE)


def is_valid(http: HttpSettings | None, request: web.Request) -> bool:
    cookie = request.cookies.get(_COOKIE, "")
    expiry = cookie.partition(".")[0]
    return (
        cookie.isascii()
        and any(hmac.compare_digest(cookie, _signed(token, expiry)) for token in tokens(http))
        and time.time() < int(expiry)
    )


def _signed(token: str, expiry: str) -> str:
    signature = hmac.digest(token.encode(), f"dashboard until {expiry}".encode(), "sha256")
    return f"{expiry}.{signature.hex()}"
