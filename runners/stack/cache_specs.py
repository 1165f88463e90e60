"""The bytes of cache that vLLM's own layers ask for, for one sequence. Run it with vLLM's Python.

usage: python cache_specs.py FOLDER TOKENS OUT

FOLDER holds a config.json. The model is built on PyTorch's meta device, so it needs no weights and no memory.
"""

import json
import math
import sys
import tempfile
from pathlib import Path
from unittest.mock import MagicMock

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.kv_cache_interface import MambaSpec


def sequence_bytes(spec, tokens):
    """Without the padding that makes the pages of unlike layers equal."""
    if isinstance(spec, MambaSpec):
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in zip(spec.shapes, spec.dtypes, strict=True))
    window = getattr(spec, "sliding_window", None) or getattr(spec, "attention_chunk_size", None) or tokens
    return spec.real_page_size_bytes / spec.block_size * min(tokens, window)


def stand_in_for_what_a_cpu_lacks():
    """Nothing is run, so it needs no images, no CUDA streams and no kernels for experts or sparse attention."""
    for name in ("", ".io", ".ops", ".ops.boxes", ".transforms", ".transforms.v2", ".transforms.functional"):
        sys.modules[f"torchvision{name}"] = MagicMock(__spec__=MagicMock())
    torch.cuda.Event = MagicMock
    torch.cuda.Stream = MagicMock
    unquantized_fused_moe_method.select_unquantized_moe_backend = MagicMock(return_value=(MagicMock(), MagicMock()))
    registry._run_in_subprocess = lambda inspect: inspect()
    choose = current_platform.get_attn_backend_cls

    def choose_dense(selected_backend, attn_selector_config, **options):
        return choose(selected_backend, attn_selector_config._replace(use_sparse=False), **options)

    current_platform.get_attn_backend_cls = choose_dense


def specs_of(folder):
    arguments = EngineArgs(
        model=folder,
        dtype="bfloat16",
        load_format="dummy",
        skip_tokenizer_init=True,
        language_model_only=True,
        max_model_len=4096,
        enable_prefix_caching=False,
        enforce_eager=True,
        distributed_executor_backend="uni",
    )
    config = arguments.create_engine_config()
    with set_current_vllm_config(config), tempfile.TemporaryDirectory() as meeting:
        init_distributed_environment(1, 0, f"file://{meeting}/store", 0, "gloo")
        initialize_model_parallel()
        with set_default_torch_dtype(torch.bfloat16), torch.device("meta"):
            initialize_model(config)
        layers = config.compilation_config.static_forward_context.values()
        return [
            spec
            for layer in layers
            if hasattr(layer, "get_kv_cache_spec") and (spec := layer.get_kv_cache_spec(config))
        ]


if __name__ == "__main__":
    folder, tokens, out = sys.argv[1:]
    stand_in_for_what_a_cpu_lacks()
    Path(out).write_text(json.dumps(sum(sequence_bytes(spec, int(tokens)) for spec in specs_of(folder))))
