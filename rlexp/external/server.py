"""The gateway's HTTP side: a token, limits and routes, on a thread of its own. docs/openapi.yaml describes it."""

import asyncio
import hmac
import json
import logging
import os
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from rlexp.core.errors import RequestRefused, RunError
from rlexp.external.handlers import Handlers
from rlexp.external.parsing import parse_body
from rlexp.transport.network import choose_interface

log = logging.getLogger(__name__)

ROUTES = {
    "/v1/info": ("GET", Handlers.info),
    "/v1/policy": ("GET", Handlers.policy),
    "/v1/episodes": ("POST", Handlers.start),
    "/v1/actions": ("POST", Handlers.actions),
    "/v1/episodes/end": ("POST", Handlers.end),
    "/v1/experience": ("POST", Handlers.experience),
}
Teams = dict[str, list[str]]
BODY_S = 30.0  # for a body to arrive
IDLE_S = 24 * 3600.0  # a connection is kept for this long, since the end of the run is announced on it
LINGER_S = 1.0  # after the run ends, keep answering for clients that reconnect for each request
FAREWELL = b"HTTP/1.1 410 Gone\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), backlog=1024)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise RunError(f"Cannot listen on {host}:{port}: {reason}. Choose another host or port.") from error


class GatewayServer:
    def __init__(
        self, policies: dict[str, Handlers], token: str, listener: socket.socket, teams: Teams | None = None
    ) -> None:
        """With several agents there are `teams`, and each policy has its routes under `/policies/NAME`."""
        self._policies, self._teams = policies, teams
        self._handlers, self._credentials = (
            next(iter(policies.values())),
            f"Bearer {token}".encode(errors="surrogateescape"),
        )
        ip, port = listener.getsockname()
        self.url = f"http://{choose_interface(None, public=True).ip if ip == '0.0.0.0' else ip}:{port}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="http", daemon=True)
        self._thread.start()
        self._wait_for(self._open(listener))

    def _wait_for(self, work: Any) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _open(self, listener: socket.socket) -> None:
        self._server = web.Server(self._handle, access_log=None, keepalive_timeout=IDLE_S, auto_decompress=False)
        self._runner = web.ServerRunner(self._server, shutdown_timeout=0.2)
        await self._runner.setup()
        await web.SockSite(self._runner, listener, backlog=1024).start()
        self._expiry = asyncio.create_task(self._expire())

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(min(1.0, self._handlers.episodes.rules.episode_timeout_s))
            with self._handlers.lock:
                for handlers in self._policies.values():
                    handlers.episodes.expire()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        try:
            handlers, handler = self._route(request)
            reply = await handler(handlers, parse_body(await self._read(request)))
            if self._teams and handler is Handlers.info:
                reply["teams"] = self._teams
        except RequestRefused as refusal:
            if refusal.status not in (410, 429):
                self._handlers.count("refused_requests")
            headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "0"}}.get(refusal.status)
            body = {"error": refusal.code, "message": str(refusal), "episode_id": refusal.episode_id}
            return web.json_response(body, status=refusal.status, headers=headers)
        if isinstance(reply, bytes):
            return web.Response(body=reply, content_type="application/octet-stream")
        return web.Response(body=json.dumps(reply).encode(), content_type="application/json")

    def _route(self, request: web.BaseRequest) -> tuple[Handlers, Callable[[Handlers, Any], Awaitable[Any]]]:
        given = request.headers.get("Authorization", "").encode(errors="surrogateescape")
        if not hmac.compare_digest(given[:7].title() + given[7:], self._credentials):
            message = "The token is wrong or missing. It is in the run's token file; send it as a bearer token."
            raise RequestRefused(message, 401, "wrong_token")
        handlers, path = self._handlers, request.path
        if self._teams and path != "/v1/info":
            name, _, rest = path.removeprefix("/policies/").partition("/")
            if name not in self._policies:
                paths = ", ".join(f"/policies/{name}" for name in self._policies)
                raise RequestRefused(f"This run has several agents, so paths start with {paths}.", 404, "unknown_path")
            handlers, path = self._policies[name], f"/{rest}"
        if path not in ROUTES:
            raise RequestRefused(f"There is no such path. These exist: {', '.join(ROUTES)}.", 404, "unknown_path")
        method, handler = ROUTES[path]
        if request.method != method:
            raise RequestRefused(f"{request.path} takes {method}.", 405, "wrong_method")
        handlers.check_running()
        return handlers, handler

    async def _read(self, request: web.BaseRequest) -> bytes:
        body, most = bytearray(), self._handlers.most_bytes
        try:
            async with asyncio.timeout(BODY_S):
                while max(len(body), request.content_length or 0) <= most:
                    if not (more := await request.content.readany()):
                        return bytes(body)
                    body += more
        except TimeoutError:
            raise RequestRefused(f"The body did not arrive within {BODY_S:g} s.", 408, "too_slow") from None
        except (ConnectionError, web.RequestPayloadError):
            raise RequestRefused("The body was cut short.", 400, "malformed") from None
        raise RequestRefused(f"The body is over {most} bytes, which is topology.max_request_mb.", 413, "too_large")

    def wake(self) -> None:
        """Wake the requests that are waiting for room in the queue."""
        for handlers in self._policies.values():
            self._loop.call_soon_threadsafe(handlers.room.set)

    def close(self, finished: bool) -> None:
        """Stop serving. If the run is `finished`, clients are told so. Otherwise they wait for the next gateway."""
        self._wait_for(self._close(finished))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(5)

    async def _close(self, finished: bool) -> None:
        if finished:
            for handlers in self._policies.values():
                handlers.finished = True
                handlers.room.set()
            await asyncio.sleep(LINGER_S)
            # A slow simulator makes its next request when nothing listens here, and could not tell the end of the
            # run from a restart. So the answer is left for it on its idle connection.
            for connection in self._server.connections:
                with suppress(OSError, RuntimeError):
                    if connection.transport:
                        connection.transport.write(FAREWELL)
        self._expiry.cancel()
        await self._runner.cleanup()
