target: http://litellm:4000
metrics: [http://litellm:4000/metrics]
replicas:
  - {name: replica-0, metrics: "http://vllm:8000/metrics", gpus: "http://gpu-exporter:9400/metrics"}
