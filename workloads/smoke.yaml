# Small agent sessions that check a setup in seconds, even on a CPU. Every value is assumed: size nothing by it.
description: Small agent sessions for a quick check
run: {users: 4, duration: 10s}

context_window: 3000
system_tokens: 80
tools: {count: 2, tokens: 260}

turns: 2
calls_per_turn: {median: 2.6, mean: 2.8, min: 2, max: 4}
user_tokens: {median: 40, mean: 45}
output_tokens: {median: 12, mean: 13, min: 6, max: 24}
tool_result_tokens: {median: 100, mean: 110, min: 70, max: 200}

tool_time: {median: 30ms, mean: 50ms, max: 200ms}
think_time: {median: 150ms, mean: 200ms, max: 500ms}

subagents:
  session_share: 0.5
  count: 2
  burst: 2
  calls: 2
  system_tokens: 60
  tools: {count: 1, tokens: 170}
  task_tokens: 40
  result_tokens: 80
