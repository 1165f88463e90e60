# Long coding sessions with bursts of subagents.
# "Published" figures are from the vLLM blog of 8 September 2026, quoted second-hand (docs/profiles.md).
description: Long coding sessions with subagents; the median call carries 142K tokens
run: {users: 16, duration: 10m}

context_window: 400k                                  # assumed
system_tokens: 3k                                     # assumed
tools: {count: 20, tokens: 13k}                       # assumed
opening_tokens: {median: 70k, mean: 80k, max: 250k}   # fitted: median context 142K

turns: {median: 4, mean: 6.5, max: 100}               # fitted: the published 43 "turns" are model calls a session
calls_per_turn: {median: 5.6, mean: 8.5, max: 150}        # fitted, with turns
user_tokens: {median: 200, mean: 600}                 # assumed
output_tokens: {median: 444, mean: 800, max: 16k}     # published median; the tail is assumed
tool_result_tokens: {median: 800, mean: 1700, max: 40k}   # fitted: hit rate above 96%
parallel_tool_share: 0.1                              # assumed

tool_time: {median: 2s, mean: 8s, max: 10m}           # assumed
think_time: {median: 90s, mean: 6m, max: 4h}          # assumed
compaction: {at: 0.85, keep: 0.10}                    # deepagents' defaults

subagents:
  session_share: 0.44                                 # published
  count: {median: 4, mean: 5, max: 30}                # published median, where present
  burst: {median: 2, mean: 2.5, max: 8}               # assumed, like all that follows
  background_share: 0.3
  calls: {median: 4, mean: 5, max: 40}
  system_tokens: 1k
  tools: {count: 12, tokens: 7500}
  task_tokens: {median: 500, mean: 700}
  result_tokens: {median: 800, mean: 1200}
