"""What one engine step costs. `FleetSettings` explains each cost, and each form of their sum."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from loadgen.twin.settings import CostForm, FleetSettings

_ROOFLINE_TILE_CALLS = 8  # that form pads a decode batch to a multiple of this
_ROOFLINE_CALL_WEIGHT = 4  # and counts each of its calls so many times


class StepWork(NamedTuple):
    calls: float  # that decode
    context_tokens: float  # the KV that it reads: theirs, and what precedes each chunk of a prompt
    longest_context_tokens: float = 0  # of any one of them; only the roofline form reads it
    prefill_tokens: float = 0
    attention_pairs: float = 0  # of a prefilled token and one before it


def attention_pairs(done_tokens: int, tokens: int) -> float:
    """Of a chunk of a prompt, which follows `done_tokens` of it."""
    return tokens * (done_tokens + tokens / 2)


class StepCosts:
    def __init__(self, settings: FleetSettings) -> None:
        self._settings = settings
        self._draft_s = settings.draft_tokens * settings.token_s if settings.speculation else 0.0
        self._form = {
            CostForm.ADDITIVE: self._additive,
            CostForm.OVERLAPPED: self._overlapped,
            CostForm.PADDED: self._padded,
            CostForm.EXPERTS: self._experts,
            CostForm.ROOFLINE: self._roofline,
        }[settings.cost_form]
        self.decode_watts = cache(self._decode_watts)

    def seconds(self, work: StepWork) -> float:
        return self._form(work) * self._settings.cost_scale

    def _memory_s(self, work: StepWork) -> float:
        settings = self._settings
        local_tokens = min(work.context_tokens, work.calls * settings.local_tokens)
        return settings.step_s + work.context_tokens * settings.context_s + local_tokens * settings.local_context_s

    def _arithmetic_s(self, work: StepWork) -> float:
        settings = self._settings
        prefill_s = work.prefill_tokens * settings.token_s + work.attention_pairs * settings.attention_s
        return prefill_s + work.calls * (settings.call_s + self._draft_s)

    def _padding_s(self, calls: float, tile_calls: int) -> float:
        return -calls % tile_calls * self._settings.call_s

    def _additive(self, work: StepWork) -> float:
        return self._memory_s(work) + self._arithmetic_s(work)

    def _overlapped(self, work: StepWork) -> float:
        power = self._settings.overlap
        return math.pow(self._memory_s(work) ** power + self._arithmetic_s(work) ** power, 1 / power)

    def _padded(self, work: StepWork) -> float:
        return self._additive(work) + self._padding_s(work.calls, self._settings.pad_calls)

    def _experts(self, work: StepWork) -> float:
        unread_share = math.pow(1 - self._settings.experts_share, work.calls + work.prefill_tokens)
        return self._additive(work) + self._settings.experts_s * (1 - unread_share)

    def _roofline(self, work: StepWork) -> float:
        settings = self._settings
        padded_s = work.calls * settings.call_s + self._padding_s(work.calls, _ROOFLINE_TILE_CALLS)
        arithmetic_s = self._arithmetic_s(work) - work.calls * settings.call_s + _ROOFLINE_CALL_WEIGHT * padded_s
        straggler_s = work.longest_context_tokens * settings.context_s / 2
        return math.hypot(self._memory_s(work) + straggler_s, arithmetic_s)

    def _decode_watts(self, calls: int) -> float:
        """Between the given batch sizes, power rises with the logarithm of the batch. It is 0 if none is known."""
        by_batch = self._settings.decode_w_by_batch
        if not by_batch:
            return self._settings.decode_w or 0.0
        batches = sorted(by_batch)
        return float(np.interp(math.log(max(1, calls)), np.log(batches), [by_batch[size] for size in batches]))
