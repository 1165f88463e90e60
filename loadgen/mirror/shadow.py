"""Sending copies to the shadow, whose answers are measured and dropped."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable

import aiohttp
from yarl import URL

from loadgen.mirror.memory import MAX_BODY_BYTES, Budget, Claim, in_pieces
from loadgen.mirror.relay import Seen, client, upload
from loadgen.mirror.request import Request
from loadgen.mirror.settings import MirrorSettings
from loadgen.net.endpoint import Endpoint
from loadgen.protocols.apis import APIS, base_path

_PASSED_ON = ("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta")  # and no other header


class Shadow:
    def __init__(self, settings: MirrorSettings, endpoint: Endpoint, budget: Budget) -> None:
        self._settings = settings
        self._endpoint = endpoint
        self._client = client(endpoint)
        self._budget = budget
        self.open: set[asyncio.Task[None]] = set()

    def send(self, request: Request, given: dict[str, str], done: Callable[[Seen], None]) -> asyncio.Task[None] | None:
        """None if the backlog has no room for it. Otherwise `done` is called, whatever becomes of it."""
        if len(self.open) >= self._settings.backlog:
            return None
        body = request.copy(self._settings.shadow_model)
        body_claim = Claim(self._budget)
        if not body_claim.grow(len(body)):
            return None
        pieces = deque(in_pieces(body))
        headers = self._headers(request, given) | {"content-length": str(len(body))}
        route = self._endpoint.at(base_path(self._endpoint.path) + APIS[request.api].PATH)
        url = URL(route.origin + route.resource, encoded=True)
        seen = Seen()
        answer_claim = Claim(self._budget)
        task = asyncio.create_task(self._exchange(url, headers, upload(pieces, body_claim), seen, answer_claim))

        def ended(_: object) -> None:
            self.open.discard(task)
            pieces.clear()
            body_claim.release()
            seen.close()
            try:
                done(seen)
            finally:
                seen.let_go(answer_claim)

        self.open.add(task)
        task.add_done_callback(ended)
        return task

    def _headers(self, request: Request, given: dict[str, str]) -> dict[str, str]:
        headers = {name: given[name] for name in _PASSED_ON if name in given}
        headers |= {"content-type": "application/json", "x-litellm-tags": "loadgen"} | self._endpoint.headers
        session_header = self._settings.shadow_session_header
        if request.named or session_header:  # a client that sends no id has no affinity either
            headers[session_header or "x-litellm-session-id"] = request.session_id
        return headers

    async def _exchange(
        self, url: URL, headers: dict[str, str], body: AsyncIterator[bytes], seen: Seen, answer_claim: Claim
    ) -> None:
        seen.sent_at = time.monotonic()
        try:
            async with (
                asyncio.timeout(self._settings.timeout),
                self._client.post(url, headers=headers, data=body, allow_redirects=False) as response,
            ):
                seen.begin(response)
                async for piece in response.content.iter_any():
                    seen.add(piece, answer_claim)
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
