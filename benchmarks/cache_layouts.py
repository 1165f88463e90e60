"""How many real configs `size` reads, and its cache for one sequence beside what vLLM's own layers ask for.

usage: runners/stack/install.sh vllm && MODEL_CONFIGS=FOLDER python benchmarks/cache_layouts.py [MODEL ...]

MODEL_CONFIGS holds the model_configs of ai-dynamo/aiconfigurator.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from loadgen.errors import BadInput
from loadgen.sizing.estimate import estimate_fleet
from loadgen.sizing.models.model import KvDtype
from loadgen.sizing.models.source import find_model
from loadgen.sizing.settings import SizeSettings
from loadgen.sizing.traffic import read_traffic

CONFIGS = Path(os.environ["MODEL_CONFIGS"])
PYTHON = Path(os.environ.get("STACK", "~/.cache/loadgen-stack")).expanduser() / "envs/vllm-0.32.0/bin/python"
SCRIPT = Path(__file__).resolve().parents[1] / "runners/stack/cache_specs.py"
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
TOKENS = 68_000
FAMILIES = [
    "Qwen--Qwen3-8B",
    "Qwen--Qwen3.5-35B-A3B",
    "openai--gpt-oss-20b",
    "MiniMaxAI--MiniMax-M2.5",
    "deepseek-ai--DeepSeek-V3.2",
    "deepseek-ai--DeepSeek-V4-Flash",
    "google--gemma-4-26B-A4B",
    "meta-llama--Llama-4-Scout-17B-16E-Instruct",
    "zai-org--GLM-5.2",
    "nvidia--Nemotron-H-56B-Base-8K",
    "nvidia--MiniMax-M3-NVFP4",
    "deepseek-ai--DeepSeek-V3",
    "XiaomiMiMo--MiMo-V2-Flash",
    "moonshotai--Kimi-K3",
]


def count_sized():
    files = [file for file in sorted(CONFIGS.glob("*_config.json")) if "hf_quant" not in file.name]
    traffic = read_traffic("copilot", 20)
    refused = 0
    for file in files:
        try:
            estimate_fleet(SizeSettings(people=20, model=str(file)), traffic)
        except BadInput as error:
            refused += 1
            print(f"{file.name}: {error}")
    print(f"Sized on H100s: {len(files) - refused} of {len(files)}")


def vllm_bytes(file):
    """Without quantisation, whose kernels a CPU lacks, and without the checkpoint's own code."""
    config = json.loads(file.read_text())
    for section in (config, config.get("text_config") or {}):
        section.pop("quantization_config", None)
        section.pop("auto_map", None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        command = [PYTHON, SCRIPT, folder, str(TOKENS), f"{folder}/bytes"]
        ran = subprocess.run(command, env=os.environ | ON_LOOPBACK, capture_output=True, text=True)
        if ran.returncode:
            return f"not built: {[line for line in ran.stderr.splitlines() if 'Error' in line][-1:]}"
        return f"{float(Path(folder, 'bytes').read_text()):,.0f}"


def main():
    count_sized()
    print("| Model | Ours | vLLM's |")
    for name in sys.argv[1:] or FAMILIES:
        file = CONFIGS / f"{name}_config.json"
        ours = find_model(str(file)).shape.kv_bytes(TOKENS, KvDtype.BF16)
        print(f"| {name} | {ours:,.0f} | {vllm_bytes(file)} |", flush=True)


if __name__ == "__main__":
    main()
