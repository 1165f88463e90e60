# An agent whose retrieved context sits before its history and changes on every call, so the cache cannot help.
# The published figure (arXiv 2608.15127, quoted second-hand) is prefix reuse of 1% or less. All sizes are assumed.
description: Retrieval on every call; almost no prefix reuse
run: {users: 8, duration: 5m}

context_window: 64k
system_tokens: 50
tools: {count: 1, tokens: 100}
retrieval:
  tokens: {median: 16k, mean: 18k}
  every: call

turns: {median: 2, mean: 2.6, max: 20}
calls_per_turn: {median: 3, mean: 3.4, max: 12}
user_tokens: {median: 50, mean: 80}
output_tokens: {median: 200, mean: 280, max: 4k}
tool_result_tokens: {median: 100, mean: 150}

tool_time: {median: 300ms, mean: 600ms, max: 30s}
think_time: {median: 30s, mean: 70s, max: 30m}
