# For each further GPU, add a vLLM service, an entry here with an id of its own, and a replica in loadgen.yaml.
model_list:
  - model_name: coder
    litellm_params: {model: hosted_vllm/coder, api_base: "http://vllm:8000/v1", api_key: os.environ/VLLM_API_KEY}
    model_info: {id: replica-0, max_input_tokens: 131072}
router_settings:
  routing_strategy: simple-shuffle
  optional_pre_call_checks: [session_affinity]
litellm_settings:
  callbacks: [prometheus]
  telemetry: false
