# A developer with a coding agent in the editor, at their real pace: idle most of the time.
# "Published" figures are from arXiv 2608.00101, quoted second-hand (docs/profiles.md).
# "Fitted" values were chosen so that the synthetic sessions give the published totals.
description: Developers with an editor agent; the median call carries 68K tokens
run: {users: 32, duration: 10m}

context_window: 128k                                  # assumed
system_tokens: 5k                                     # assumed: with the tools, a shared prefix of 17K
tools: {count: 40, tokens: 12k}                       # assumed
opening_tokens: {median: 36k, mean: 40k, max: 80k}    # fitted: open files and instructions; median prompt 68K

turns: {median: 2.9, mean: 6.0, max: 150}               # published: median 3, mean 6.1
calls_per_turn: {median: 3.5, mean: 3.7, max: 100}    # fitted: 4.5 a turn; median 15 and mean 40.6 a session
intensity: {median: 1, mean: 1.45, max: 15}           # fitted, likewise: some sessions have longer turns throughout
user_tokens: {median: 250, mean: 700}                 # assumed
output_tokens: {median: 150, mean: 235, max: 8k}      # fitted: input to output above 275:1
tool_result_tokens: {median: 600, mean: 1500, max: 25k}   # fitted, with opening_tokens
parallel_tool_share: 0.07                             # published: 93% of batches hold one call

tool_time: {median: 1s, mean: 6s, max: 10m}           # assumed
think_time: {median: 4.1m, mean: 11m, max: 4h}        # published median; the tail is assumed
model_switch_share: 0.03                              # assumed: of turns

tool_failures:
  turn_share: 0.09                                    # published
  calls_factor: 4                                     # published as 4 times the compute; taken as 4 times the calls
  error_tokens: {median: 400, mean: 900, max: 10k}    # assumed

compaction: {at: 0.85, keep: 0.10}                    # deepagents' defaults

subagents:                                            # all assumed
  session_share: 0.1
  count: {median: 2, mean: 2.4, max: 8}
  burst: 2
  calls: {median: 5, mean: 7, max: 40}
  system_tokens: 2k
  tools: {count: 15, tokens: 5k}
  task_tokens: {median: 300, mean: 400}
  result_tokens: {median: 600, mean: 900}
