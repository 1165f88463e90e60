#!/usr/bin/env bash
# Stops servers that serve.sh started, by their recorded process ids.
# usage: stop.sh [NAME...]     such as vllm-18000 (default: all)
set -uo pipefail
shopt -s nullglob
. "$(dirname "$0")/env.sh"
cd "$STACK_RUN" || exit
[ $# -gt 0 ] || set -- *.pid
for name in "${@%.pid}"; do
    read -r pid since <"$name.pid" || continue
    # After a restart the id may belong to something else, which would have started at another time.
    if [ -n "$since" ] && [ "$(started "$pid")" = "$since" ]; then
        kill -- "-$pid"
        for _ in $(seq 40); do kill -0 -- "-$pid" 2>/dev/null || break; sleep 0.25; done
        kill -9 -- "-$pid" 2>/dev/null
    fi
    rm "$name.pid"
done
