"""A transformer with Llama's layout and random weights, over a pool of KV blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear, pad, rms_norm, silu

from gpu_check.model.attention import DecodeAttention, PrefillAttention
from gpu_check.model.kernels import Kernels
from gpu_check.shape import BLOCK_TOKENS, CONTEXT_WINDOW, Shape
from gpu_check.step import Step

ROPE_BASE = 500_000.0
NORM_EPSILON = 1e-5
# For fewer rows a CPU's BLAS reads the matrix once for each, so three calls would take twice as long as four.
_LEAST_CPU_ROWS = 4

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]  # from a layer's number, and its queries, keys and values


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    query_key_value: Tensor
    output: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor


class Transformer:
    def __init__(self, shape: Shape, slots: int, device: torch.device, kernels: Kernels) -> None:
        self.shape = shape
        self.device = device
        self.kernels = kernels
        self._dtype = torch.bfloat16 if shape.number_bytes == 2 else torch.float32
        torch.manual_seed(0)
        self.embedding = self._empty(shape.vocabulary, shape.hidden).normal_()
        self.layers = [self._new_layer() for _ in range(shape.layers)]
        self.final_norm = self._empty(shape.hidden).fill_(1)
        self.head = self._matrix(shape.vocabulary, shape.hidden)
        pool_size = (slots * BLOCK_TOKENS, shape.kv_heads, shape.head_size)
        self._keys = [self._empty(*pool_size).zero_() for _ in self.layers]
        self._values = [self._empty(*pool_size).zero_() for _ in self.layers]

        frequencies = ROPE_BASE ** -(torch.arange(0, shape.head_size, 2, device=device) / shape.head_size)
        angles = torch.arange(CONTEXT_WINDOW, device=device)[:, None] * frequencies
        self._cosines = torch.cat([angles.cos(), angles.cos()], 1).to(self._dtype)
        self._sines = torch.cat([-angles.sin(), angles.sin()], 1).to(self._dtype)

    def _empty(self, *size: int) -> Tensor:
        return torch.empty(size, dtype=self._dtype, device=self.device)

    def _matrix(self, outputs: int, inputs: int) -> Tensor:
        """It keeps the size of its input. Zeros or overflows would draw less power than real numbers do."""
        return self._empty(outputs, inputs).normal_(std=inputs**-0.5)

    def _new_layer(self) -> Layer:
        shape = self.shape
        return Layer(
            attention_norm=self._empty(shape.hidden).fill_(1),
            query_key_value=self._matrix((shape.heads + 2 * shape.kv_heads) * shape.head_size, shape.hidden),
            output=self._matrix(shape.hidden, shape.heads * shape.head_size),
            mlp_norm=self._empty(shape.hidden).fill_(1),
            gate_up=self._matrix(2 * shape.intermediate, shape.hidden),
            down=self._matrix(shape.hidden, shape.intermediate),
        )

    def step_logits(self, step: Step) -> Tensor:
        """A row for each decoding call, and then one for the last token of each chunk."""
        decode = None
        if step.decode:
            packed = torch.from_numpy(step.decode.packed(step.decode.calls, len(step.decode.slots))).to(self.device)
            decode = DecodeAttention(self.shape, self.kernels, packed, step.decode.calls)
        prefill = PrefillAttention(self.kernels, step.prefill, self.device) if step.prefill else None
        return self.pooled_logits(decode, prefill)

    def pooled_logits(self, decode: DecodeAttention | None, prefill: PrefillAttention | None) -> Tensor:
        """Both parts pass through each matrix together, as in vLLM."""
        parts = [part for part in (decode, prefill) if part]
        sizes = [part.rows.shape[1] for part in parts]
        tokens, positions, places = torch.cat([part.rows for part in parts], 1)

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            all_keys = self._keys[layer].index_copy_(0, places, keys)
            all_values = self._values[layer].index_copy_(0, places, values)
            if len(parts) == 1:
                return parts[0](queries, all_keys, all_values)
            own_queries = zip(parts, queries.split(sizes), strict=True)
            return torch.cat([part(its_queries, all_keys, all_values) for part, its_queries in own_queries])

        hidden = self._hidden(tokens, positions, attend)
        if prefill:
            calls = sizes[0] if decode else 0
            hidden = torch.cat([hidden[:calls], hidden[calls:].index_select(0, prefill.last_rows)])
        return self._logits(hidden)

    def plain_logits(self, tokens: Tensor) -> Tensor:
        """Of one pass over a whole sequence, with no pool and no kernel. It is what steps must agree with."""
        positions = torch.arange(len(tokens), device=self.device)
        is_later = positions > positions[:, None]
        group = self.shape.heads // self.shape.kv_heads

        def attend(_: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            scores = torch.einsum("qhd,khd->hqk", queries.float(), keys.float().repeat_interleave(group, 1))
            weights = (scores * self.shape.head_size**-0.5).masked_fill(is_later, -torch.inf).softmax(-1)
            output = torch.einsum("hqk,khd->qhd", weights, values.float().repeat_interleave(group, 1))
            return output.flatten(1).to(self._dtype)

        return self._logits(self._hidden(tokens, positions, attend))

    def _hidden(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        shape = self.shape
        turned_heads = shape.heads + shape.kv_heads  # queries and keys
        cosines = self._cosines.index_select(0, positions)[:, None]
        sines = self._sines.index_select(0, positions)[:, None]
        hidden = self.embedding.index_select(0, tokens)
        for number, layer in enumerate(self.layers):
            projected = linear(self._normed(hidden, layer.attention_norm), layer.query_key_value)
            heads = projected.view(len(tokens), -1, shape.head_size)
            unturned = heads[:, :turned_heads]
            turned = torch.addcmul(unturned * cosines, unturned.roll(shape.head_size // 2, 2), sines)
            attended = attend(number, turned[:, : shape.heads], turned[:, shape.heads :], heads[:, turned_heads:])
            hidden += linear(attended, layer.output)
            gate, up = linear(self._normed(hidden, layer.mlp_norm), layer.gate_up).chunk(2, 1)
            hidden += linear(silu(gate).mul_(up), layer.down)
            del gate, up  # the largest tensor of a step, which would otherwise outlive the making of the next
        return hidden

    def _normed(self, hidden: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(hidden, (self.shape.hidden,), weight, NORM_EPSILON)

    def _logits(self, hidden: Tensor) -> Tensor:
        rows = len(hidden)
        if self.device.type == "cpu" and rows < _LEAST_CPU_ROWS:
            hidden = pad(hidden, (0, 0, 0, _LEAST_CPU_ROWS - rows))
        return linear(self._normed(hidden, self.final_norm), self.head)[:rows]
