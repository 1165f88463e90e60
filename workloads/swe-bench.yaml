# An agent alone with one task, from start to finish: no person, so no think time.
# "Published" figures are from arXiv 2605.26297, quoted second-hand (docs/profiles.md).
description: Unattended coding tasks of about 62 calls each
run: {users: 8, duration: 10m}

context_window: 185k                                  # fitted: compaction holds the maximum within 146-166K
system_tokens: 3k                                     # assumed
tools: {count: 15, tokens: 10k}                       # assumed
opening_tokens: {median: 3k, mean: 4k, max: 30k}      # assumed: the task

turns: 1
calls_per_turn: {median: 54, mean: 62.4, max: 300}    # published mean; the spread is assumed
user_tokens: 200                                      # assumed
output_tokens: {median: 280, mean: 450, max: 8k}      # assumed
reasoning_share: 0.48                                 # published: 29-68% of output. Assumed dropped from the history
tool_result_tokens: {median: 850, mean: 1650, max: 25k}   # fitted: mean context 69-80K; new tokens 1.5-7.3 x output

tool_time: {median: 1s, mean: 5s, max: 5m}            # assumed
think_time: 0
compaction: {at: 0.85, keep: 0.10}                    # deepagents' defaults
