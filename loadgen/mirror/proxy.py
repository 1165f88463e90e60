"""The part of the mirror that clients meet. It forwards bytes, and parses none of them."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from itertools import count

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from loadgen.endpoint import Endpoint
from loadgen.mirror.feed import MAX_BODY_BYTES, Feed
from loadgen.mirror.relay import Seen, client
from loadgen.protocols.apis import api_of, base_path

READY = "/_loadgen/ready"
_HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}
_HEAD_START_S = 0.004  # the primary gets the request before the recorder does


def _end_to_end(headers: Mapping[str, str], *more: str) -> CIMultiDict[str]:
    dropped = {*_HOP_BY_HOP, *more, *headers.get("connection", "").lower().replace(" ", "").split(",")}
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


async def _opening(request: web.Request) -> bytes:
    """The body, or as much of it as we record and a little more."""
    pieces, size = [], 0
    while size <= MAX_BODY_BYTES and (piece := await request.content.readany()):
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)


async def _streamed(opening: bytes, request: web.Request) -> AsyncIterator[bytes]:
    yield opening
    async for piece in request.content.iter_any():
        yield piece


class Proxy:
    """With no primary, it takes the copies that Envoy or nginx sends, and answers each with 204."""

    def __init__(self, primary: Endpoint | None, feed: Feed) -> None:
        self._primary, self._feed, self._numbers = primary, feed, count()
        self._client = client(primary) if primary else None
        self._open: set[int] = set()
        self.draining = False
        self._unrecorded: Counter[str] = Counter()

    async def close(self) -> None:
        self._feed.tell("unrecorded", dict(self._unrecorded))
        if self._client:
            await self._client.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == READY:
            return web.Response(status=503 if self.draining else 200, text="draining\n" if self.draining else "ready\n")
        self._open.add(number := next(self._numbers))
        try:
            api = api_of(request.path) if request.method == "POST" and self._feed.open else None
            body = await _opening(request) if api else b""
            if api and (len(body) > MAX_BODY_BYTES or not self._feed.has_room):
                self._unrecorded[
                    "a body over the limit" if len(body) > MAX_BODY_BYTES else "the recorder was behind"
                ] += 1
                api = None
            if not api:
                return await self._forward(request, body, None)
            return await self._observed(request, number, api, body)
        finally:
            self._open.discard(number)

    async def _observed(self, request: web.Request, number: int, api: str, body: bytes) -> web.StreamResponse:
        seen, told = Seen(), False

        def tell() -> None:
            nonlocal told
            if not told:
                told, headers = True, {name.lower(): value for name, value in request.headers.items()}
                self._feed.tell("request", number, seen.sent_at, api, headers, body)
                if self._unrecorded:
                    self._feed.tell("unrecorded", dict(self._unrecorded))
                    self._unrecorded.clear()

        asyncio.get_running_loop().call_later(_HEAD_START_S, tell)
        try:
            return await self._forward(request, body, seen)
        finally:
            tell()
            if self._primary:
                seen.pieces, seen.size = (seen.pieces, seen.size) if self._feed.has_room else ([], MAX_BODY_BYTES + 1)
                self._feed.tell("response", number, seen.close())

    async def _forward(self, request: web.Request, opening: bytes, seen: Seen | None) -> web.StreamResponse:
        if not (primary := self._primary) or not self._client:
            return web.Response(status=204)
        url = URL(
            primary.origin + base_path(primary.path).removesuffix("/v1") + request.rel_url.raw_path_qs, encoded=True
        )
        data = (opening or None) if request.content.at_eof() else _streamed(opening, request)
        headers, answer = _end_to_end(request.headers, "host", "expect"), None
        try:
            async with self._client.request(
                request.method, url, headers=headers, data=data, allow_redirects=False
            ) as response:
                answer = web.StreamResponse(
                    status=response.status, reason=response.reason, headers=_end_to_end(response.headers)
                )
                await self._relay(request, response, answer, seen)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if seen and request.transport and not request.transport.is_closing():
                seen.fail(error)
            if answer is None:
                message = f"The mirror could not reach its primary ({type(error).__name__})."
                return web.json_response({"error": {"message": message, "type": "bad_gateway"}}, status=502)
            if request.transport:  # the client must see the answer break off, as it would have without us
                request.transport.close()
        return answer

    async def _relay(
        self, request: web.Request, response: aiohttp.ClientResponse, answer: web.StreamResponse, seen: Seen | None
    ) -> None:
        if seen:
            seen.begin(response)
        if self.draining:
            answer.force_close()
        await answer.prepare(request)
        async for piece in response.content.iter_any():
            if seen:
                seen.add(piece)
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
