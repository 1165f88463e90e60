# Sourced by the other scripts. STACK holds the programs and the model; STACK_RUN holds logs, pids and the key.
STACK=${STACK:-${XDG_CACHE_HOME:-$HOME/.cache}/loadgen-stack}
STACK_RUN=${STACK_RUN:-$STACK/run}
HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
MODEL=$STACK/models/SmolLM2-135M-Instruct
GGUF=$STACK/models/smol-q8_0.gguf
export VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1
mkdir -p "$STACK/envs" "$STACK/models" "$STACK_RUN"

# When a process started, in ticks since boot. Its name is no proof of identity: vllm-router changes its own.
started() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | cut -d' ' -f20; }
