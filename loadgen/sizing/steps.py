"""Each step of the arithmetic, in words."""

from typing import Any

from loadgen.sizing.model import Model
from loadgen.sizing.need import BANDWIDTH_EFFICIENCY, GIB, MIB, USABLE, Need


def _kv_step(model: Model, value_bytes: int) -> str:
    shape = f"{model.head_size} latent values" if model.latent else f"{model.kv_heads} KV heads x {model.head_size}"
    size = f"{model.kv_bytes(1, value_bytes) / MIB:.4g} MiB"
    sliding = (
        f"; {model.sliding_layers} of the layers keep only the last {model.window:,}" if model.sliding_layers else ""
    )
    return f"{'' if model.latent else '2 x '}{model.layers} layers x {shape} x {value_bytes} B = {size}{sliding}"


def _in_words(layout: dict[str, Any], card: str, need: Need) -> str:
    size = layout["tensor_parallel"]
    repeated = f", over {need.model.copies(size):g} copies of the cache" if need.model.copies(size) > 1 else ""
    return (
        f"{layout['gpus']} {card} ({layout['replicas']} x tensor parallelism {size}), and "
        f"{layout['gpus_with_spare']} with a spare replica. "
        f"A replica has {size} x {need.memory / 1e9:g} GB x {USABLE} - {(need.model.weights_bytes or 0) / 1e9:.4g} "
        f"GB{repeated} = {need.room(size) / GIB:.1f} GiB for KV"
    )


def steps(need: Need, answer: dict[str, Any], duty: str) -> list[tuple[str, str]]:
    question, running, cached, gateway = need.question, answer["running"], answer["cached"], answer["gateway"]
    shared = f" beyond a shared prefix of {need.shared_tokens:,.0f}" if need.shared_tokens else ", unshared"
    short = f" That keeps only {running['sessions_cached']:,} of the {question.people:,} sessions cached." * (
        running["sessions_cached"] < question.people
    )
    speeds = (
        f"{running['interactivity']:.0f} tokens/s on the first fleet and {cached['interactivity']:.0f} on the second"
    )
    added = "; replicas were added for it" if "decode_bandwidth" in (running["limit"], cached["limit"]) else ""
    return [
        ("KV per token", _kv_step(need.model, question.value_bytes)),
        (
            "Sequences",
            f"{question.people:,} people x {duty} = {answer['mean_sequences']:.3g}; with a 20% margin, "
            f"{need.sequences:,}",
        ),
        (
            "Running KV",
            f"{need.context:,.0f} tokens take {answer['sequence_gib']:.1f} GiB; x {need.sequences:,} = "
            f"{running['kv_gib']:.1f} GiB",
        ),
        ("Running only", f"{_in_words(running, answer['gpu'], need)}.{short}"),
        (
            "Cached KV",
            f"{question.people:,} sessions of {need.session_tokens - need.shared_tokens:,.0f} tokens{shared} = "
            f"{cached['kv_gib']:.1f} GiB",
        ),
        ("Idle cached", _in_words(cached, answer["gpu"], need)),
        (
            "Decode",
            f"at {BANDWIDTH_EFFICIENCY} of {need.bandwidth / 1e12:.3g} TB/s a GPU: {speeds}; "
            f"{question.interactivity:g} wanted{added}",
        ),
        (
            "Gateway",
            f"{gateway['calls_per_s']:.3g} calls/s x {gateway['counting_s'] * 1000:.0f} ms to count tokens, "
            f"{gateway['at_a_time']} at a time: "
            f"{gateway['replicas']} replicas of {gateway['workers_each']} worker{'s' * (gateway['workers_each'] > 1)}; "
            f"{gateway['vcpus']} vCPUs, {gateway['memory_gib']} GiB and {gateway['postgres_connections']} Postgres "
            "connections",
        ),
    ]
