"""Recognising what a server's error message says."""

import re

from loadgen.servers.registry import GATEWAYS, SERVERS

# Wordings that several servers share, and those of servers that have no module here.
_COMMON_TOO_LONG = (
    r"context.?(length|window|size)",  # vLLM, SGLang, llama.cpp, Ollama, OpenAI, LiteLLM
    r"(prompt|input) is too long",  # Anthropic, Bedrock
    r"`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",  # TGI
    r"(input|prompt) (length|token count).{0,80}(exceed|too long|larger than)",  # SGLang, TensorRT-LLM, Gemini
    r"exceeds?.{0,40}(max_seq_len|max_num_tokens|max_input_len|maximum input length)",  # TensorRT-LLM
    r"too many (input |prompt )?tokens",  # Cohere
)
_TOO_LONG = "|".join([*_COMMON_TOO_LONG, *(wording for server in SERVERS for wording in server.too_long_wordings)])
_KEY_LIMIT = "|".join(wording for gateway in GATEWAYS.values() for wording in gateway.key_limit_wordings)


def says_too_long(message: str) -> bool:
    """The prompt does not fit the context window."""
    return bool(re.search(_TOO_LONG, message, re.IGNORECASE))


def says_key_limit(message: str) -> bool:
    """The API key has reached its own budget or rate limit."""
    return bool(re.search(_KEY_LIMIT, message, re.IGNORECASE))


def says_cooldown(message: str) -> bool:
    """The gateway has taken every deployment out of service."""
    return any(wording in message for gateway in GATEWAYS.values() for wording in gateway.cooldown_wordings)
