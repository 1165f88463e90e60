"""The replicas that the flags allow."""

from loadgen.errors import BadInput
from loadgen.sizing.gpus import GPUS_A_HOST, choose_gpu
from loadgen.sizing.models.model import KvDtype, Model
from loadgen.sizing.models.source import described_model, find_model
from loadgen.sizing.replica import ReplicaSpec
from loadgen.sizing.settings import SizeSettings

_TENSOR_PARALLEL_SIZES = (1, 2, 4, 8, 16, 32)
_LONG_TOKENS = 131_072


def _model(settings: SizeSettings) -> Model:
    if settings.model and not (settings.layers or settings.kv_heads or settings.head_size):
        return find_model(settings.model, settings.weights)
    if not settings.model and settings.layers and settings.kv_heads and settings.head_size:
        return described_model(settings.layers, settings.kv_heads, settings.head_size, settings.weights)
    raise BadInput("Give --model (a preset or a config.json), or else --layers, --kv-heads and --head-size.")


def chosen_replicas(settings: SizeSettings) -> list[ReplicaSpec]:
    """From the smallest to the largest. They span hosts only where one cannot hold the model and a long sequence."""
    flops = settings.gpu_tflops and settings.gpu_tflops * 1e12
    gpu = choose_gpu(
        settings.gpu if "gpu" in settings.model_fields_set else None, settings.gpu_memory, settings.gpu_bandwidth, flops
    )
    model = _model(settings)
    kv_dtype = {None: model.shape.kv_dtype, "fp8": KvDtype.FP8}.get(settings.kv_dtype, KvDtype.BF16)
    if settings.model and settings.tensor_parallel and model.shape.heads % settings.tensor_parallel:
        raise BadInput(f"--tensor-parallel must divide the model's {model.shape.heads} attention heads.")
    if settings.tensor_parallel:
        return [ReplicaSpec(model, gpu, kv_dtype, settings.tensor_parallel)]
    sizes = [size for size in _TENSOR_PARALLEL_SIZES if model.shape.heads % size == 0]
    replicas = [ReplicaSpec(model, gpu, kv_dtype, size) for size in sizes]
    in_one_host = [replica for replica in replicas if replica.tensor_parallel <= GPUS_A_HOST]
    fits_one_host = in_one_host[-1].kv_room_bytes(_LONG_TOKENS) >= in_one_host[-1].kv_bytes(_LONG_TOKENS)
    return replicas if gpu.network_bandwidth and not fits_one_host else in_one_host


def card_notes(settings: SizeSettings) -> list[str]:
    if bool(settings.gpu_memory) == bool(settings.gpu_bandwidth):
        return []
    return [f"But for the figures that you gave, the card is taken to be as --gpu {settings.gpu} is."]
