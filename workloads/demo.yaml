# What a bare `loadgen run` sends: agent sessions with pauses short enough to watch. Every value is assumed.
description: A half-minute demonstration
run: {users: 12, duration: 30s}

context_window: 32k
system_tokens: 1500
tools: {count: 12, tokens: 4500}
opening_tokens: {median: 2500, mean: 3k, max: 8k}

turns: {median: 2, mean: 2.4, max: 5}
calls_per_turn: {median: 3, mean: 3.4, max: 8}
user_tokens: {median: 80, mean: 120}
output_tokens: {median: 36, mean: 42, min: 8, max: 150}
tool_result_tokens: {median: 400, mean: 650, max: 5k}
parallel_tool_share: 0.07

tool_time: {median: 150ms, mean: 250ms, max: 2s}
think_time: {median: 800ms, mean: 1s, max: 4s}

subagents:
  session_share: 0.5
  count: {median: 2, mean: 2.3, max: 4}
  burst: 3
  background_share: 0.3
  calls: {median: 2, mean: 2.4, max: 5}
  system_tokens: 600
  tools: {count: 6, tokens: 2k}
  task_tokens: 200
  result_tokens: 300
