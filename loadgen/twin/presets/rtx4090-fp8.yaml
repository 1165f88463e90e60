# The rtx4090 preset with FP8 weights and KV, so that an agent's context fits. Nobody has measured this one.
format_version: 1
name: rtx4090-fp8
source: >-
  Estimated from the rtx4090 preset, which casys-kaist/LLMServingSim measured in BF16, by halving the bytes of the weights
  and of the KV cache. No run in FP8 has checked it.

fleet:
  gpus_per_replica: 1
  memory_bytes: 24000000000
  context_window: 131072
  kv_tokens: 205000
  kv_dtype: fp8
  kv_token_bytes: 65536
  step_tokens: 2048
  max_running: 256
  offload_tokens_per_s: 380000
  frontend_s: 0.00644
  frontend_token_s: 2.6e-6
  step_s: 0.0105
  token_s: 85.7e-6
  attention_s: 2.5e-9
  call_s: 45.4e-6
  context_s: 65.0e-9
  idle_w: 30
  decode_w: 290
  prefill_w: 450

assumed:
  kv_tokens: the BF16 run's cache and the 8 GB that FP8 weights free, at half the bytes for a token
  step_s: the BF16 run's, less the time to read 8 GB at the card's 1 TB a second
  context_s: half of the BF16 run's
  token_s: the BF16 run's, though FP8 arithmetic may be faster
  frontend_s: the h100 preset's
  frontend_token_s: the h100 preset's
  idle_w: a guess
  decode_w: a guess
  prefill_w: the card's power limit
  offload_tokens_per_s: 25 GB a second, which is PCIe 4; it counts only with offload_tokens

uncertainty:
  frontend_s: 0.5
  frontend_token_s: 0.5
  step_s: 0.2
  token_s: 0.3
  attention_s: 0.89
  call_s: 0.87
  context_s: 0.4

measured: {prompt_tokens: 3998, batch: 50, context_tokens: 41408}  # in BF16
