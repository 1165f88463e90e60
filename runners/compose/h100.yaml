# One H100 with a coding model of 31 GB.
#   docker compose -f runners/compose/h100.yaml up -d --wait
#   HOST_USER=$(id -u):$(id -g) docker compose -f runners/compose/h100.yaml run --rm loadgen
name: loadgen-h100
services:
  vllm:
    extends: {file: common.yaml, service: vllm}
    command:
      - Qwen/Qwen3-Coder-30B-A3B-Instruct-FP8
      - --served-model-name=coder
      - --max-model-len=131072
      - --kv-cache-dtype=fp8
      - --enable-prefix-caching
      - --enable-prompt-tokens-details  # cached tokens in each call's usage
      - --enable-per-request-metrics  # each call's queue and prefill time
      - --enable-auto-tool-choice
      - --tool-call-parser=qwen3_coder
  litellm:
    extends: {file: common.yaml, service: litellm}
    depends_on: {vllm: {condition: service_healthy}}
  gpu-exporter:
    extends: {file: common.yaml, service: gpu-exporter}
  loadgen:
    extends: {file: common.yaml, service: loadgen}
    depends_on: {litellm: {condition: service_healthy}, gpu-exporter: {condition: service_started}}
