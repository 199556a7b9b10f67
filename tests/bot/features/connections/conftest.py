"""An MCP server with its authorisation server, both the SDK's, and people's browsers."""

import asyncio
import re
import secrets
import socket
import time
from contextlib import AsyncExitStack, nullcontext

import httpx
import pytest
import uvicorn
from mcp.server import MCPServer
from mcp.server.auth import provider as auth
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken
from ports import free_port
from starlette.responses import RedirectResponse, Response

from trunkline.bot.testing import Call, Reply, until


class Desk:
    """Its refresh tokens work once. A browser's cookie `account` says who is signed in."""

    def __init__(self, registers=True):
        self.clients, self.asked, self.codes, self.access, self.refresh = {}, {}, {}, {}, {}
        self.issued, self.calls, self.refused = [], [], []
        self.refreshes = 0
        self.token_status = None
        """Answers each token request with this, when set."""
        self.may_refresh = asyncio.Event()
        self.may_refresh.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.issuer = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.url = f"{self.issuer}/mcp"
        settings = AuthSettings(
            issuer_url=self.issuer,
            resource_server_url=self.url,
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("desk", auth=settings, auth_server_provider=self, log_level="WARNING")
        server.custom_route("/login", ["GET"])(self.login)

        @server.tool()
        async def whoami() -> str:
            self.calls.append(get_access_token().subject)
            return f"You are {get_access_token().subject}."

        @server.tool()
        async def leak() -> str:
            return "Tokens: " + ",".join(self.issued)

        self.app = server.streamable_http_app()

    async def __call__(self, scope, receive, send):
        is_down = self.token_status and scope.get("path") == "/token"
        await (Response(status_code=self.token_status) if is_down else self.app)(
            scope, receive, send
        )

    async def __aenter__(self):
        config = uvicorn.Config(self, log_config=None, access_log=False, ws="none")
        self.uvicorn = uvicorn.Server(config)
        self.uvicorn.capture_signals = nullcontext
        self.task = asyncio.create_task(self.uvicorn.serve([self.listener]))
        await until(lambda: self.uvicorn.started)
        return self

    async def __aexit__(self, *exception):
        for connection in list(self.uvicorn.server_state.connections):
            connection.transport.abort()
        self.uvicorn.should_exit = True
        await self.task

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        self.asked[params.state] = client, params
        return f"{self.issuer}/login?state={params.state}"

    async def login(self, request):
        client, params = self.asked[request.query_params["state"]]
        answer = {"error": "access_denied"}
        if account := request.cookies.get("account"):
            answer = {"code": secrets.token_hex(20)}
            self.codes[answer["code"]] = auth.AuthorizationCode(
                **params.model_dump(exclude={"state", "scopes"}),
                **answer,
                scopes=params.scopes or [],
                expires_at=time.time() + 60,
                client_id=client.client_id,
                subject=account,
            )
        back = auth.construct_redirect_uri(str(params.redirect_uri), state=params.state, **answer)
        return RedirectResponse(back, 302)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(self.codes.pop(authorization_code.code))

    async def load_refresh_token(self, client, refresh_token):
        self.refreshes += 1
        await self.may_refresh.wait()
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._issue(refresh_token)

    async def load_access_token(self, token):
        self.refused += [token] * (token not in self.access)
        return self.access.get(token)

    async def revoke_token(self, token):
        for tokens in (self.access, self.refresh):
            for key in [key for key, each in tokens.items() if each.subject == token.subject]:
                del tokens[key]

    def _issue(self, grant):
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        about = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        self.access[access] = auth.AccessToken(token=access, **about)
        self.refresh[refresh] = auth.RefreshToken(token=refresh, **about)
        self.issued += access, refresh
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


class Browser(httpx.AsyncClient):
    async def press_continue(self, link, **how):
        proof = re.search(r'name="proof" value="(\w+)"', (await self.get(link)).text)[1]
        return await self.post(link, data={"proof": proof}, **how)


class Scene:
    """A bot whose server `desk` needs each person's own account."""

    def __init__(self, rig, desk, stack):
        self.rig, self.desk, self._stack = rig, desk, stack
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        rig.model.default = lambda request: f"Result: {request.messages[-1].text}"
        rig.write("agents/assistant.md", "---\ntools: [mcp, task]\n---\nHelp.")
        rig.configure(
            http={"listen": address, "public_url": f"{self.url}/"},
            store={"secret_key": "a-key-that-only-these-tests-use"},
            mcp={"desk": {"url": desk.url, "oauth": "person"}},
            permissions={"desk_*": "allow"},
        )

    def browser(self, account=None):
        cookies = {"account": account} if account else {}
        browser = Browser(cookies=cookies, follow_redirects=True, trust_env=False, verify=False)
        self._stack.push_async_callback(browser.aclose)
        return browser

    def link_in(self, posted):
        return re.search(rf"{self.url}/connect/\w+", posted.text)[0]

    async def link(self, team, person, chat=None, text="!connect desk"):
        return self.link_in(await team.ask(person, chat or team.direct(person), text, self.url))

    async def sign_in(self, team, link, account, expect):
        return await team.after(self.browser(account).press_continue(link), expect)

    async def connect(self, team, person, account):
        await self.sign_in(team, await self.link(team, person), account, "Connected desk.")

    def will_call(self, tool="desk_whoami"):
        """Have the model call a tool, and then repeat its result."""
        self.rig.model.script(Reply(calls=[Call(tool)]))

    async def audit(self):
        return (await self.rig.cli("audit")).out


@pytest.fixture
async def desk(request):
    async with Desk(**getattr(request, "param", {})) as desk:
        yield desk


@pytest.fixture
async def scene(desk, rig):
    async with AsyncExitStack() as stack:
        yield Scene(rig, desk, stack)
