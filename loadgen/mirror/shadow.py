"""Sending copies to the shadow, whose answers are measured and dropped."""

import asyncio
import time
from collections.abc import Callable

import aiohttp
from yarl import URL

from loadgen.endpoint import Endpoint
from loadgen.mirror.feed import MAX_BODY_BYTES
from loadgen.mirror.relay import Seen, client
from loadgen.mirror.request import Request
from loadgen.mirror.settings import MirrorSettings
from loadgen.protocols.apis import APIS, base_path

MAX_BACKLOG_BYTES = 256 << 20
_PASSED_ON = ("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta")  # and no other header


class Shadow:
    def __init__(self, settings: MirrorSettings, endpoint: Endpoint) -> None:
        self._settings, self._endpoint, self._client = settings, endpoint, client(endpoint)
        self.open: set[asyncio.Task[None]] = set()
        self._bytes = 0

    @property
    def full(self) -> bool:
        return len(self.open) >= self._settings.backlog or self._bytes > MAX_BACKLOG_BYTES

    def send(self, request: Request, given: dict[str, str], done: Callable[[Seen], None]) -> asyncio.Task[None]:
        """`done` is called whatever becomes of it."""
        settings, seen = self._settings, Seen()
        headers = {name: given[name] for name in _PASSED_ON if name in given}
        headers |= {"content-type": "application/json", "x-litellm-tags": "loadgen"} | self._endpoint.headers
        if request.named or settings.shadow_session_header:  # a client that sends no id has no affinity either
            headers[settings.shadow_session_header or "x-litellm-session-id"] = request.session_id
        route = self._endpoint.at(base_path(self._endpoint.path) + APIS[request.api].PATH)
        size = len(body := request.copy(settings.shadow_model))
        task = asyncio.create_task(
            self._exchange(URL(route.origin + route.resource, encoded=True), headers, body, seen)
        )

        def ended(_: object) -> None:
            self.open.discard(task)
            self._bytes -= size
            seen.close()
            done(seen)

        self.open.add(task)
        self._bytes += size
        task.add_done_callback(ended)
        return task

    async def _exchange(self, url: URL, headers: dict[str, str], body: bytes, seen: Seen) -> None:
        seen.sent_at = time.monotonic()
        try:
            async with (
                asyncio.timeout(self._settings.timeout),
                self._client.post(url, headers=headers, data=body, allow_redirects=False) as response,
            ):
                seen.begin(response)
                async for piece in response.content.iter_any():
                    seen.add(piece)
                    if seen.size > MAX_BODY_BYTES:
                        return
                seen.ending = "whole"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            seen.fail(error)

    async def close(self, drain_s: float) -> None:
        if self.open:
            await asyncio.wait(self.open, timeout=drain_s)
        for task in self.open:
            task.cancel()
        while self.open:
            await asyncio.sleep(0.01)
        await self._client.close()
