"""The fewest GPUs that hold a load's cache, and decode it quickly enough."""

import math
from dataclasses import dataclass
from typing import Any

from loadgen.errors import BadInput
from loadgen.sizing.inputs import Question
from loadgen.sizing.model import Model

USABLE, BANDWIDTH_EFFICIENCY = 0.90, 0.55
GIB, MIB = 1 << 30, 1 << 20


@dataclass(frozen=True)
class Need:
    """What the fleet must hold and do."""

    model: Model
    question: Question
    memory: float
    bandwidth: float
    sequences: int
    context: float
    session_tokens: float
    shared_tokens: float

    def kv(self, tokens: float) -> float:
        return self.model.kv_bytes(tokens, self.question.value_bytes)

    def room(self, gpus: int) -> float:
        return (gpus * self.memory * USABLE - (self.model.weights_bytes or 0)) / self.model.copies(gpus)

    @property
    def own_bytes(self) -> float:
        """Of one session. What sliding layers hold of a long one is all its own."""
        if not self.model.sliding_layers:
            return self.kv(self.session_tokens - self.shared_tokens)
        full = (self.model.layers - self.model.sliding_layers) * self.model.layer_bytes(self.question.value_bytes)
        return self.kv(self.session_tokens) - full * self.shared_tokens

    def speed(self, gpus: int, replicas: int) -> float:
        batch = math.ceil(self.sequences / replicas)
        read = self.model.read_bytes(batch) + batch * self.kv(self.session_tokens) * self.model.copies(gpus)
        return gpus * self.bandwidth * BANDWIDTH_EFFICIENCY / read

    def layout(self, gpus: int, cached: bool) -> dict[str, Any] | None:
        room, wanted = self.room(gpus), self.question.interactivity
        running, idle = room // self.kv(self.context), (room - self.kv(self.shared_tokens)) // self.own_bytes
        if running < 1 or (cached and idle < 1) or self.speed(gpus, self.sequences) < wanted:
            return None
        for_memory = replicas = max(
            math.ceil(self.sequences / running), math.ceil(self.question.people / idle) if cached else 1
        )
        while self.speed(gpus, replicas) < wanted:
            replicas += 1 + replicas // 200
        return {
            "tensor_parallel": gpus,
            "replicas": replicas,
            "gpus": gpus * replicas,
            "gpus_with_spare": gpus * (replicas + 1),
            "kv_room_gib": room * replicas / GIB,
            "interactivity": self.speed(gpus, replicas),
            "limit": "decode_bandwidth" if replicas > for_memory else "kv_cache",
            "sessions_cached": int(max(0, idle) * replicas),
        }

    def best(self, cached: bool) -> dict[str, Any]:
        """The fewest GPUs, and of those the smallest replicas, whose spare costs least."""
        given = self.question.tensor_parallel
        sizes = [given] if given else [gpus for gpus in (1, 2, 4, 8) if self.model.heads % gpus == 0]
        if layouts := [layout for gpus in sizes if (layout := self.layout(gpus, cached))]:
            return min(layouts, key=lambda layout: layout["gpus"])
        if self.room(sizes[-1]) < self.kv(max(self.context, self.session_tokens)):
            raise BadInput(
                f"A replica of {sizes[-1]} such GPUs cannot hold the weights and one sequence of {self.context:,.0f} "
                "tokens. Try --kv-dtype fp8, smaller --weights, a larger GPU or --tensor-parallel."
            )
        fastest = self.speed(sizes[-1], self.sequences)
        raise BadInput(
            f"Even one call alone on {sizes[-1]} such GPUs gets only about {fastest:.0f} tokens/s. Lower "
            "--interactivity."
        )
