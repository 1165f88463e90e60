# Single calls of one size, back to back. For example: --set prompt_tokens=68k --set output_tokens=250
description: Single calls of a fixed size
run: {users: 8, duration: 1m}

prompt_tokens: 1000
output_tokens: 100
shared_prefix_tokens: 0   # the leading tokens that all calls have in common
think_time: 0
