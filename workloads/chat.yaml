# People in a chat window: short, separate calls. Lengths are from a published capacity-planning example.
description: Short chat calls from people
run: {users: 64, duration: 5m}

prompt_tokens: {p50: 600, p95: 1200, p99: 2500, max: 6k}   # published; the maximum is assumed
output_tokens: {p50: 180, p95: 500, p99: 900, max: 1800}   # published; the maximum is assumed
shared_prefix_tokens: 100                                  # assumed: a system prompt
think_time: {median: 20s, mean: 40s, max: 20m}             # assumed
