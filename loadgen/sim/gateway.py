"""The simulated fleet's HTTP face: a gateway with LiteLLM's headers, over N replicas."""

import asyncio
import heapq
import math
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import pairwise
from random import Random

from aiohttp import web

from loadgen import __version__
from loadgen.protocols.apis import APIS, api_of
from loadgen.protocols.outcome import SIMULATED_HEADER
from loadgen.sim import metrics
from loadgen.sim.answers import ANSWERS, Answer
from loadgen.sim.completion import Refusal, prepare
from loadgen.sim.gpus import Exporter
from loadgen.sim.replica import Replica
from loadgen.twin.engine import Request
from loadgen.twin.settings import SimSettings

MAX_BODY_BYTES = 64 << 20
MAX_PINNED_SESSIONS = 200_000
METRICS_KEY = "metrics"


async def _label(_: web.Request, response: web.StreamResponse) -> None:
    response.headers[SIMULATED_HEADER] = "1"
    response.headers["x-litellm-version"] = "simulated"


class Gateway:
    def __init__(self, settings: SimSettings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._clock = settings, clock
        numbers = range(settings.replicas + settings.prefill_replicas)  # the prefill engines come last
        self._replicas = {n: Replica(f"replica-{n}", settings.for_replica(n), clock) for n in numbers}
        self._exporter = Exporter(settings, self._replicas, clock)
        self._pinned: OrderedDict[str, Replica] = OrderedDict()
        self._rng, self._in_flight = Random(0), 0
        self._counting_until = [0.0] * (settings.gateway_slots or 0)  # a heap

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.on_response_prepare.append(_label)
        app.cleanup_ctx.append(self._engines)
        for root in ("", "/v1"):
            for api in APIS.values():
                app.router.add_post(root + api.PATH, self._admit)
            app.router.add_get(f"{root}/models", self._models)
        for path in ("/health", "/health/liveliness", "/version"):
            app.router.add_get(path, self._version)
        for root in ("", r"/replicas/{number:\d+}"):
            app.router.add_get(f"{root}/metrics", self._engine_metrics)
            app.router.add_get(f"{root}/gpu/metrics", self._gpu_metrics)
        app.router.add_get("/truth", self._truth)
        return app

    async def _engines(self, _: web.Application) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(replica.run()) for replica in self._replicas.values()]
        tasks.append(asyncio.create_task(self._exporter.run()))
        yield
        for task in tasks:
            task.cancel()

    def _route(self, request: web.Request) -> Replica:
        """At random, like LiteLLM's default. With affinity a session then stays where it first landed."""
        session = request.headers.get("x-litellm-trace-id") or request.headers.get("x-litellm-session-id")
        replica = self._replicas[self._rng.randrange(self._settings.replicas)]
        if session and self._settings.affinity:
            replica = self._pinned.setdefault(session, replica)
            self._pinned.move_to_end(session)
            if len(self._pinned) > MAX_PINNED_SESSIONS:
                self._pinned.popitem(last=False)
        return replica

    def _counting_s(self, tokens: int) -> float:
        """With few slots, a call waits for the first to come free."""
        took_s, now_s = self._settings.gateway_token_s * tokens, self._clock()
        if not self._counting_until:
            return took_s
        heapq.heapreplace(self._counting_until, done_s := max(now_s, self._counting_until[0]) + took_s)
        return done_s - now_s

    async def _admit(self, request: web.Request) -> web.StreamResponse:
        if self._in_flight >= (self._settings.max_in_flight or math.inf):
            await request.read()
            error = {"message": "The gateway has too many calls in flight.", "type": "overloaded_error", "code": 503}
            return web.json_response(
                {"error": error}, status=503, headers={"retry-after": str(self._settings.retry_after)}
            )
        self._in_flight += 1
        try:
            return await self._complete(request)
        finally:
            self._in_flight -= 1

    def _check_key(self, request: web.Request, body: bytes) -> None:
        """LiteLLM's refusals of a virtual key that has `allowed_cache_controls`, and of a tag that routes nowhere."""
        if self._settings.refuses_cache_controls and b'"no-store"' in body:
            raise Refusal(403, "Not allowed to set no-store as a cache control.")
        if self._settings.refuses_tags and "x-litellm-tags" in request.headers:
            raise Refusal(401, "Not allowed to access model due to tags configuration.")

    async def _prefill_elsewhere(self, request: Request, decoder: Replica) -> int:
        """Have a prefill engine compute the prompt and one token, as a NIXL proxy does. Gives its cached tokens."""
        settings, done = self._settings, asyncio.Event()
        place = list(self._replicas.values()).index(decoder) % settings.prefill_replicas
        prefiller = self._replicas[settings.replicas + place]
        prefill = Request(request.prompt_tokens, 1, request.hashes, self._clock())
        prefiller.submit(prefill, done.set)
        try:
            await done.wait()
        finally:
            prefiller.withdraw(prefill)
        request.transferred = True
        request.arrived_s = self._clock()
        return prefill.cached_tokens

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        body, received_s, api = await request.read(), self._clock(), api_of(request.path) or "chat"
        try:
            if self._settings.failure_share and self._rng.random() < self._settings.failure_share:
                raise Refusal(500, "A simulated failure.")
            self._check_key(request, body)
            completion = prepare(body, self._settings, received_s, api)
        except Refusal as refusal:
            error = {"message": str(refusal), "type": "invalid_request_error", "code": refusal.status}
            return web.json_response(
                {"error": error} | ({"type": "error"} if api == "messages" else {}), status=refusal.status
            )
        settings = self._settings
        if delay_s := settings.gateway_delay + self._counting_s(completion.request.prompt_tokens):
            await asyncio.sleep(delay_s)
        replica, progress = self._route(request), asyncio.Event()
        completion.request.arrived_s = self._clock()
        headers = {
            "x-litellm-model-id": "deployment" if settings.one_deployment else replica.name,
            "x-litellm-attempted-retries": "0",
            "x-litellm-attempted-fallbacks": "0",
            "x-litellm-overhead-duration-ms": f"{(completion.request.arrived_s - received_s) * 1000:.3f}",
        }
        if settings.prefill_replicas:
            cached = await self._prefill_elsewhere(completion.request, replica)
            completion.request.cached_elsewhere = None if settings.transfer_as_cached else cached
        replica.submit(completion.request, progress.set)
        try:
            return await self._answer(request, ANSWERS[api](completion), progress, headers)
        finally:
            replica.withdraw(completion.request)

    async def _answer(
        self, request: web.Request, answer: Answer, progress: asyncio.Event, headers: dict[str, str]
    ) -> web.StreamResponse:
        completion, share = answer.completion, self._settings.broken_share
        breaks = completion.stream and share and self._rng.random() < share
        kind = "text/event-stream" if completion.stream else "application/json"
        response = web.StreamResponse(headers=headers | {"content-type": kind})
        sent = chunks_sent = 0
        with suppress(ConnectionError):
            await response.prepare(request)
            while sent < len(completion.words):
                await progress.wait()
                progress.clear()
                edges = [sent, *completion.request.chunk_ends[chunks_sent:]]
                sent = edges[-1]
                chunks_sent = len(completion.request.chunk_ends)
                if breaks and 2 * sent >= len(completion.words):
                    await response.write(answer.error("A simulated failure in mid-stream."))
                    break
                if completion.stream and (events := b"".join(answer.events(*chunk) for chunk in pairwise(edges))):
                    await response.write(events)
            await response.write_eof(b"" if completion.stream else answer.whole())
        return response

    async def _models(self, _: web.Request) -> web.Response:
        model = {"id": self._settings.model, "object": "model", "created": 0, "owned_by": "simulated"}
        return web.json_response({"object": "list", "data": [model | {"max_model_len": self._settings.window}]})

    async def _version(self, _: web.Request) -> web.Response:
        return web.json_response({"version": f"simulated {__version__}"})

    def _chosen(self, request: web.Request) -> dict[int, Replica]:
        if "number" not in request.match_info:
            return self._replicas
        if (number := int(request.match_info["number"])) not in self._replicas:
            raise web.HTTPNotFound
        return {number: self._replicas[number]}

    async def _engine_metrics(self, request: web.Request) -> web.Response:
        if self._settings.metrics_need_key and request.headers.get("authorization") != f"Bearer {METRICS_KEY}":
            return web.json_response("Unauthorized access to metrics endpoint", status=401)
        return web.Response(text=metrics.engine_page(self._chosen(request)))

    async def _gpu_metrics(self, request: web.Request) -> web.Response:
        return web.Response(text=self._exporter.page(list(self._chosen(request))))

    async def _truth(self, _: web.Request) -> web.Response:
        return web.json_response({replica.name: replica.truth() for replica in self._replicas.values()})
