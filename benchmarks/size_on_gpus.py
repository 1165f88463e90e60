"""How well a model's shape and a card's data sheet predict ML.ENERGY's H100 runs, with each model left out in turn.

usage: GPU_DATA=FOLDER MODEL_CONFIGS=FOLDER python benchmarks/size_on_gpus.py

GPU_DATA holds h100-batches.csv, and MODEL_CONFIGS the model_configs of ai-dynamo/aiconfigurator. The runs do not give
their prompts' lengths, so those are assumed. Runs with expert parallelism are taken as tensor parallel.
"""

import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from loadgen.sizing.gpus import GPUS
from loadgen.sizing.models.model import KvDtype
from loadgen.sizing.models.source import model_of_config
from loadgen.sizing.replica import Efficiencies, ReplicaSpec

H100 = GPUS["h100"]
LARGEST_BATCH = 128
PROMPT_TOKENS = {"gpqa": 250, "lm-arena-chat": 500, "sourcegraph-fim": 1000}
REPLY_SHARE = 0.7  # of a mean reply, what a running call has in its context: long replies run for longer
# Where each fit starts, and the most that it may reach
TIME = {
    "weights_read": (0.8, 0.95),
    "experts_read": (0.7, 0.95),
    "cache_read": (0.8, 0.95),
    "layer_s": (20e-6, 1),
    "split_layer_s": (20e-6, 1),
    "expert_layer_s": (50e-6, 1),
    "split_expert_layer_s": (50e-6, 1),
    "call_s": (30e-6, 1),
}
POWER = {"base_power": (0.4, 1), "memory_power": (0.4, 2), "batch_power": (0.04, 1)}
PRIOR_WEIGHT = 0.05
FP8 = {"quantization_config": {"quant_method": "fp8"}}


def shape(family, layers, hidden, heads, kv_heads, head_size, mlp, vocab):
    keys = "model_type num_hidden_layers hidden_size num_attention_heads num_key_value_heads head_dim"
    values = (family, layers, hidden, heads, kv_heads, head_size, mlp, vocab)
    return dict(zip([*keys.split(), "intermediate_size", "vocab_size"], values, strict=True))


def nemotron(hidden, mlp, mamba_layers, attention_layers, mlp_layers):
    pattern = "M" * mamba_layers + "*" * attention_layers + "-" * mlp_layers
    mamba = {"mamba_num_heads": 128, "mamba_head_dim": 80, "ssm_state_size": 128, "n_groups": 8, "conv_kernel": 4}
    attention = shape("nemotron_h", len(pattern), hidden, 40, 8, 128, mlp, 131_072)
    return attention | mamba | {"hybrid_override_pattern": pattern}


# By a part of the run's model name: a file in MODEL_CONFIGS, or the shape that the model's card gives
MODELS = {
    "Qwen3-8B": "Qwen--Qwen3-8B",
    "Qwen3-14B": shape("qwen3", 40, 5120, 40, 8, 128, 17_408, 151_936),
    "30B-A3B": "Qwen--Qwen3-30B-A3B",
    "235B-A22B": "Qwen--Qwen3-235B-A22B",
    "gemma-3-12b": shape("gemma3", 48, 3840, 16, 8, 256, 15_360, 262_208) | {"sliding_window": 1024},
    "gemma-3-27b": shape("gemma3", 62, 5376, 32, 16, 128, 21_504, 262_208) | {"sliding_window": 1024},
    "Llama-3.1-8B": "meta-llama--Meta-Llama-3.1-8B",
    "Llama-3.1-70B": "meta-llama--Meta-Llama-3.1-70B",
    "Llama-3.1-405B": "meta-llama--Meta-Llama-3.1-405B",
    "Maverick": "meta-llama--Llama-4-Maverick-17B-128E-Instruct",
    "Scout": "meta-llama--Llama-4-Scout-17B-16E-Instruct",
    "Nano-9B": nemotron(4480, 15_680, 27, 4, 25),
    "Nano-12B": nemotron(5120, 20_480, 28, 6, 28),
    "gpt-oss-20b": "openai--gpt-oss-20b",
    "gpt-oss-120b": "openai--gpt-oss-120b",
}


@cache
def model_of(key, is_fp8):
    config = MODELS[key]
    if isinstance(config, str):
        config = json.loads((Path(os.environ["MODEL_CONFIGS"]) / f"{config}_config.json").read_text())
    return model_of_config(key, config | FP8 if is_fp8 else config)


def read_runs():
    """Variants of one model count as that model."""
    runs = pd.read_csv(Path(os.environ["GPU_DATA"]) / "h100-batches.csv")
    runs = runs[runs["avg_batch_size"] <= LARGEST_BATCH]
    keys = [next(key for key in MODELS if key in name) for name in runs["model"]]
    models = [model_of(key, name.endswith("FP8")) for key, name in zip(keys, runs["model"], strict=True)]
    return runs.assign(
        key=keys,
        spec=models,
        kind=["experts" if model.weights.expert_layers else "dense" for model in models],
        context=runs["task"].map(PROMPT_TOKENS) + REPLY_SHARE * runs["avg_output_len"],
    )


def predictions(runs, reached, figure):
    spec = cache(lambda model, gpus: ReplicaSpec(model, H100, KvDtype.BF16, gpus, reached))
    rows = runs[["spec", "gpus", "avg_batch_size", "context"]].itertuples(index=False)
    return np.array([figure(spec(model, gpus), batch, context) for model, gpus, batch, context in rows])


def time_errors(runs, reached):
    return np.log(1000 * predictions(runs, reached, ReplicaSpec.decode_step_s) / runs["median_itl_ms"].to_numpy())


def power_errors(runs, reached):
    watts = H100.power_limit_w * runs["gpus"].to_numpy() * predictions(runs, reached, ReplicaSpec.decode_power)
    return np.log(watts / runs["avg_power_watts"].to_numpy())


def fitted(runs, reached, ranges, errors):
    """Each model weighs the same, however many runs it has."""
    starts, limits = np.log(list(ranges.values())).T
    weights = 1 / np.sqrt(runs.groupby("key")["key"].transform("size").to_numpy())

    def with_logs(logs):
        return replace(reached, **dict(zip(ranges, np.exp(logs), strict=True)))

    def residuals(logs):
        return np.concatenate([weights * errors(runs, with_logs(logs)), PRIOR_WEIGHT * (logs - starts)])

    return with_logs(least_squares(residuals, starts, bounds=(-np.inf, limits), ftol=1e-4).x)


def fit(runs):
    return fitted(runs, fitted(runs, Efficiencies(), TIME, time_errors), POWER, power_errors)


def main():
    runs = read_runs()
    parts = []
    for key, own in runs.groupby("key"):
        reached = fit(runs[runs["key"] != key])
        parts.append(own.assign(time=np.expm1(time_errors(own, reached)), power=np.expm1(power_errors(own, reached))))
    errors = pd.concat(parts)
    errors = errors.assign(time_size=errors["time"].abs(), power_size=errors["power"].abs())
    print("| Left out | Runs | Token time | Its bias | Power |")
    for name, own in [*errors.groupby("key"), *errors.groupby("kind"), ("all", errors)]:
        time, bias, power = own[["time_size", "time", "power_size"]].median()
        print(f"| {name} | {len(own)} | {time:.0%} | {bias:+.0%} | {power:.0%} |")
    reached = fit(runs)
    print("Fitted to all:", *(f"{name}={getattr(reached, name):.3g}" for name in TIME | POWER))


if __name__ == "__main__":
    main()
