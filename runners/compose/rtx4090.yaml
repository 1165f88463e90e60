# One RTX 4090 with a model of 5 GB, which leaves room for an agent's context.
#   docker compose -f runners/compose/rtx4090.yaml up -d --wait
#   HOST_USER=$(id -u):$(id -g) docker compose -f runners/compose/rtx4090.yaml run --rm loadgen
name: loadgen-rtx4090
services:
  vllm:
    extends: {file: common.yaml, service: vllm}
    command:
      - Qwen/Qwen3-4B-Instruct-2507-FP8
      - --served-model-name=coder
      - --max-model-len=131072
      - --kv-cache-dtype=fp8
      - --enable-prefix-caching
      - --enable-prompt-tokens-details  # cached tokens in each call's usage
      - --enable-per-request-metrics  # each call's queue and prefill time
      - --enable-auto-tool-choice
      - --tool-call-parser=hermes
  litellm:
    extends: {file: common.yaml, service: litellm}
    depends_on: {vllm: {condition: service_healthy}}
  gpu-exporter:
    extends: {file: common.yaml, service: gpu-exporter}
  loadgen:
    extends: {file: common.yaml, service: loadgen}
    depends_on: {litellm: {condition: service_healthy}, gpu-exporter: {condition: service_started}}
