"""The part of the mirror that clients meet. It forwards bytes, and parses none of them."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from loadgen.mirror.feed import Feed
from loadgen.mirror.memory import BUDGET_BYTES, MAX_BODY_BYTES, Budget, Claim
from loadgen.mirror.relay import Seen, client, upload
from loadgen.net.endpoint import Endpoint
from loadgen.protocols.apis import api_of, base_path
from loadgen.store.mirror import Unrecorded

READY = "/_loadgen/ready"
_HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}
_HEAD_START_S = 0.004  # the primary gets the request before the recorder does
_TICK_S = 0.2
_ONE_WRITE_BYTES = 4 << 20  # a prompt that fits the send buffer goes in one piece, which is quicker


def _end_to_end(headers: Mapping[str, str], *more: str) -> CIMultiDict[str]:
    dropped = {*_HOP_BY_HOP, *more, *headers.get("connection", "").lower().replace(" ", "").split(",")}
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


class _Call:
    """What the proxy holds of one call, within its budget."""

    def __init__(self, request: web.Request, budget: Budget) -> None:
        self.request = request
        self.body: deque[bytes] = deque()  # read from the client, and not yet sent on
        self.body_claim = Claim(budget)
        self.seen: Seen | None = None  # the answer, if the call is recorded
        self.answer_claim = Claim(budget)

    async def read_body(self) -> Unrecorded | None:
        """Read the whole body, or stop at the piece that cannot be kept and say why."""
        if (self.request.content_length or 0) > MAX_BODY_BYTES:
            return Unrecorded.TOO_LARGE
        if not self.body_claim.grow(sum(len(name) + len(value) for name, value in self.request.raw_headers)):
            return Unrecorded.NO_MEMORY
        size = 0
        async for piece in self.request.content.iter_any():
            self.body.append(piece)
            size += len(piece)
            if size > MAX_BODY_BYTES:
                return Unrecorded.TOO_LARGE
            if not self.body_claim.grow(len(piece)):
                return Unrecorded.NO_MEMORY
        if 0 < size <= _ONE_WRITE_BYTES:
            self.body = deque([b"".join(self.body)])
        return None

    def release(self) -> None:
        """The pieces go now, since aiohttp may keep a finished request for as long as its connection."""
        self.body.clear()
        self.body_claim.release()
        if self.seen:
            self.seen.let_go(self.answer_claim)


class Proxy:
    """With no primary, it takes the copies that Envoy or nginx sends, and answers each with 204."""

    def __init__(self, primary: Endpoint | None, feed: Feed) -> None:
        self._primary, self._feed, self._numbers = primary, feed, count()
        self._client = client(primary) if primary else None
        self._open: set[int] = set()
        self.draining = False
        self._budget = Budget(feed.queued_bytes)
        self._unrecorded: Counter[str] = Counter()  # since the last tick
        self._ticking = asyncio.create_task(self._keep_ticking())

    async def close(self) -> None:
        self._ticking.cancel()
        self._tick()
        if self._client:
            await self._client.close()

    def _tick(self) -> None:
        """Tell the recorder that it has heard of every call up to now, and how many were only forwarded."""
        self._feed.tell("tick", time.monotonic(), dict(self._unrecorded))
        self._unrecorded.clear()

    async def _keep_ticking(self) -> None:
        while self._feed.open:
            await asyncio.sleep(_TICK_S)
            if self._feed.queued_bytes() < BUDGET_BYTES:
                self._tick()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == READY:
            return web.Response(status=503 if self.draining else 200, text="draining\n" if self.draining else "ready\n")
        number = next(self._numbers)
        self._open.add(number)
        call = _Call(request, self._budget)
        try:
            api = api_of(request.path) if request.method == "POST" and self._feed.open else None
            if not api:
                return await self._forward(call)
            if reason := await call.read_body():
                self._unrecorded[reason.value] += 1
                return await self._forward(call)
            return await self._observed(call, number, api)
        finally:
            call.release()
            self._open.discard(number)

    async def _observed(self, call: _Call, number: int, api: str) -> web.StreamResponse:
        seen = call.seen = Seen()
        untold: list[bytes] | None = list(call.body)

        def tell() -> None:
            nonlocal untold
            if untold is not None:
                headers = {name.lower(): value for name, value in call.request.headers.items()}
                self._feed.tell("request", number, seen.sent_at, api, headers, b"".join(untold))
                untold = None

        asyncio.get_running_loop().call_later(_HEAD_START_S, tell)
        try:
            return await self._forward(call)
        finally:
            tell()
            if self._primary:
                seen.close()
                self._feed.tell("response", number, seen.to_message())

    async def _forward(self, call: _Call) -> web.StreamResponse:
        request = call.request
        if not (primary := self._primary) or not self._client:
            return web.Response(status=204)
        url = URL(
            primary.origin + base_path(primary.path).removesuffix("/v1") + request.rel_url.raw_path_qs, encoded=True
        )
        headers = _end_to_end(request.headers, "host", "expect")
        whole = request.content.at_eof()
        if whole and call.body:
            headers["Content-Length"] = str(sum(map(len, call.body)))
        data = None if whole and not call.body else upload(call.body, call.body_claim, request.content)
        answer = None
        try:
            async with self._client.request(
                request.method, url, headers=headers, data=data, allow_redirects=False
            ) as response:
                answer = web.StreamResponse(
                    status=response.status, reason=response.reason, headers=_end_to_end(response.headers)
                )
                await self._relay(call, response, answer)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if call.seen and request.transport and not request.transport.is_closing():
                call.seen.fail(error)
            if answer is None:
                message = f"The mirror could not reach its primary ({type(error).__name__})."
                return web.json_response({"error": {"message": message, "type": "bad_gateway"}}, status=502)
            if request.transport:  # the client must see the answer break off, as it would have without us
                request.transport.close()
        return answer

    async def _relay(self, call: _Call, response: aiohttp.ClientResponse, answer: web.StreamResponse) -> None:
        seen = call.seen
        if seen:
            seen.begin(response)
        if self.draining:
            answer.force_close()
        await answer.prepare(call.request)
        async for piece in response.content.iter_any():
            if seen:
                seen.add(piece, call.answer_claim)
            await answer.write(piece)
        if seen:
            seen.ending = "whole"
        with suppress(ConnectionError):
            await answer.write_eof()

    async def drain(self, seconds: float, give_up: asyncio.Event) -> None:
        """Wait for the calls that are open now."""
        self.draining, waiting, deadline = True, set(self._open), time.monotonic() + seconds
        while waiting & self._open and time.monotonic() < deadline and not give_up.is_set():
            await asyncio.sleep(0.05)
