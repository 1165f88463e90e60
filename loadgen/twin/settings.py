"""The simulated fleet's settings."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from loadgen.config.validation import Count, Seconds, Share, Strict
from loadgen.errors import suggest
from loadgen.twin.presets import PRESETS


class SimSettings(Strict):
    """A preset fills in whatever is not given."""

    preset: str = "h100"
    replicas: int = Field(default=2, ge=1, le=256)
    affinity: bool = True  # whether the gateway honours the session header
    model: str = "sim"
    tools_first: bool = False  # the chat template puts tools before the system prompt
    gateway_delay: Seconds = 0.0
    gateway_token_s: float = Field(default=0.0, ge=0)  # more delay, for each prompt token
    gateway_slots: int | None = Field(default=None, ge=1)  # calls whose tokens it counts at once
    max_in_flight: int | None = Field(default=None, ge=1)  # beyond them, the gateway answers 503
    retry_after: int = Field(default=1, ge=0)  # seconds, in that answer
    one_deployment: bool = False  # the gateway gives every replica one name, as it does for a Kubernetes Service
    report_cached: bool = True  # in each call's usage
    failure_share: Share = 0.0  # of calls, refused at once with a 500
    broken_share: Share = 0.0  # of streams, ended midway by an error event
    reasoning_share: Share = 0.0  # of each reply
    reply_share: Share = 1.0  # of the length asked for
    calls_tools: bool = True  # an unforced reply to a user calls the first tool
    throttled: bool = False  # the GPUs report a thermal slowdown

    freeze_after: Seconds | None = None  # from a replica's first call, until it stops stepping
    freeze_for: Seconds | None = None  # for ever, if not given
    frozen_replicas: list[int] | None = None  # all, if not given

    # How the engines are configured
    prefix_caching: bool = True
    stream_interval: int = Field(default=1, ge=1)  # tokens in each chunk after the first
    tool_call_share: Share = 0.0  # of replies under `tool_choice: none`: tool calls, which the parser swallows
    tool_call_after: Share = Field(default=0.0, lt=1)  # of such a reply, the text that comes first
    offload_tokens: Count = 0  # a second tier of the cache, in host memory
    speculation: Literal["ngram", "eagle"] | None = None  # EAGLE, like MTP, computes the last matched block again
    draft_tokens: int = Field(default=3, ge=1, le=64)
    acceptance: Share = 0.7  # the chance that each further draft token is accepted
    prefill_replicas: int = Field(default=0, ge=0, le=256)  # further engines, which do the others' prefill
    transfer_as_cached: bool = False  # usage counts KV from a prefill engine as cached, as older vLLM does
    drops_reasoning: bool = False  # the template keeps a reply's reasoning block only until the next user message
    metric_names: Literal["vllm", "vllm-0.8", "ray", "sglang"] = "vllm"

    # How the gateway is configured
    drops_empty_chunks: bool = False  # as LiteLLM does, even where they hold token ids or logprobs
    refuses_cache_controls: bool = False
    refuses_tags: bool = False
    metrics_need_key: bool = False  # the key is "metrics"

    # What the GPU exporter shows
    idle_gpus: int = Field(default=0, ge=0, le=256)
    other_job_gpus: int = Field(default=0, ge=0, le=256)
    mig: bool = False  # each replica has one of its card's two slices
    gpu_refresh: Seconds = 0.0  # dcgm-exporter's --collect-interval
    stock_gpu_counters: bool = False  # no throttle reasons, and no power limit
    host_label: Literal["Hostname", "hostname"] = "Hostname"

    # The size of each replica
    memory_bytes: int = Field(gt=0)
    context_window: Count = Field(ge=64)
    kv_tokens: Count = Field(ge=64)
    block_tokens: int = Field(default=16, ge=1)
    step_tokens: Count = Field(ge=1)
    max_running: int = Field(default=256, ge=1)

    # What a step costs
    cost_scale: float = Field(default=1.0, gt=0)  # on every cost: 1.4 is a slower engine, 0.001 a nearly free one
    replica_scales: list[PositiveFloat] = Field(default_factory=list)  # a further factor for each replica
    cost_form: Literal["additive", "roofline"] = "additive"
    step_s: float = Field(gt=0)  # reading the weights, once a step
    token_s: float = Field(ge=0)  # the arithmetic of one token
    context_s: float = Field(ge=0)  # reading one token of a decoding call's KV
    attention_s: float = Field(ge=0)  # one prefilled token attending to one earlier token

    # The power of its GPU, in watts
    idle_w: float = Field(ge=0)
    decode_w: float = Field(ge=0)
    prefill_w: float = Field(ge=0)
    decode_w_by_batch: dict[PositiveInt, NonNegativeFloat] = Field(default_factory=dict)  # in place of `decode_w`

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        name = str(data.get("preset", "h100")).lower().replace("-", "").replace(" ", "")
        if name not in PRESETS:
            raise ValueError(f"unknown preset '{name}'. {suggest(name, PRESETS)}")
        return PRESETS[name].settings() | data | {"preset": name}

    def for_replica(self, number: int) -> Self:
        """These settings, with what is particular to one replica applied."""
        scale = self.replica_scales[number] if number < len(self.replica_scales) else 1.0
        freezes = self.frozen_replicas is None or number in self.frozen_replicas
        freeze_after = self.freeze_after if freezes else None
        return self.model_copy(update={"cost_scale": self.cost_scale * scale, "freeze_after": freeze_after})

    @property
    def window(self) -> int:
        """Like vLLM, a replica serves no call that its whole cache could not hold."""
        return min(self.context_window, self.kv_tokens // self.block_tokens * self.block_tokens)
