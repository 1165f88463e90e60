# What h100.yaml and rtx4090.yaml share. Start one of those.
services:
  vllm:
    image: vllm/vllm-openai:${VLLM_VERSION:-v0.32.0}
    environment:
      HF_TOKEN: ${HF_TOKEN:-}
      VLLM_API_KEY: ${VLLM_API_KEY:?set VLLM_API_KEY to a secret of your own}
      VLLM_NO_USAGE_STATS: "1"
    ipc: host
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${HF_HOME:-~/.cache/huggingface}:/root/.cache/huggingface"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      start_period: 30m  # the first start downloads the model
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${GPU:-0}"], capabilities: [gpu]}]

  litellm:
    image: litellm/litellm:${LITELLM_VERSION:-v1.108.22}
    command: [--config, /etc/litellm.yaml, --port, "4000"]
    environment:
      LITELLM_MASTER_KEY: ${LITELLM_MASTER_KEY:?set LITELLM_MASTER_KEY to a secret that starts with sk-}
      VLLM_API_KEY: ${VLLM_API_KEY:?set VLLM_API_KEY to a secret of your own}
    ports: ["127.0.0.1:4000:4000"]
    volumes: ["./litellm.yaml:/etc/litellm.yaml:ro"]
    healthcheck:  # not /health, which sends real inference
      test: [CMD, python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4000/health/liveliness')"]
      interval: 5s
      start_period: 2m

  gpu-exporter:
    build: ../..
    command: [gpu-exporter, --listen, "0.0.0.0:9400"]
    ports: ["127.0.0.1:9400:9400"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["${GPU:-0}"], capabilities: [gpu, utility]}]

  loadgen:
    build: ../..
    profiles: [load]  # so that `up` sends nothing
    command: [run, copilot, --config, /etc/loadgen.yaml]
    user: ${HOST_USER:-1000:1000}
    environment:
      OPENAI_API_KEY: ${LITELLM_MASTER_KEY:?set LITELLM_MASTER_KEY to a secret that starts with sk-}
    volumes: ["./loadgen.yaml:/etc/loadgen.yaml:ro", "../../results:/data/results"]
