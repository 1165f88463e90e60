# People and agents on one fleet. Weights are shares of sessions, and they are assumed.
description: Coding agents and chat on one fleet, with figures for each
run: {users: 64, duration: 10m}

mix:
  copilot: 1
  chat: 30
