"""Recognising that a server refuses prompts for their length: by its words, or by which prompts it refuses."""

import math
import re
from dataclasses import dataclass, field

_WORDINGS = [
    r"context.?(length|window|size)",  # vLLM, SGLang, llama.cpp, Ollama, OpenAI, LiteLLM
    r"maximum model length|max_model_len",  # vLLM
    r"(prompt|input) is too long",  # Anthropic, Bedrock
    r"`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",  # TGI
    r"(input|prompt) (length|token count).{0,80}(exceed|too long|larger than)",  # SGLang, TensorRT-LLM, Gemini
    r"exceeds?.{0,40}(max_seq_len|max_num_tokens|max_input_len|maximum input length)",  # TensorRT-LLM
    r"too many (input |prompt )?tokens",  # Cohere
]
_TOO_LONG = re.compile("|".join(_WORDINGS), re.IGNORECASE)
# The outcomes that may be a refusal for length, in words that we do not know.
UNEXPLAINED_REFUSALS = ("rejected", "server_error", "stream_error")
_LEAST_REFUSALS = 3
_CHANCE = 0.001  # the highest accepted probability that the longest calls were refused by coincidence
_PLAN_ERROR = 0.03  # our lengths are planned, and the server's own count differs a little


def says_too_long(message: str) -> bool:
    return bool(_TOO_LONG.search(message))


@dataclass
class _Divide:
    """The boundary between accepted and refused calls, by one measure of their length in tokens."""

    longest_accepted: float = 0.0
    shortest_refused: float = math.inf

    @property
    def clean(self) -> bool:
        """Whether every refused call was longer than every accepted one, within the error of our lengths."""
        return self.shortest_refused > (1 - _PLAN_ERROR) * self.longest_accepted


@dataclass
class LengthRefusals:
    """Detects a length limit from which calls are refused. Pass calls to `see` in the order that they ended."""

    accepted: int = 0
    refused: int = 0
    _accepted_since_refusal: int = 0  # without these, the server may simply have gone down
    _shortest_accepted: float = math.inf
    _by_prompt: _Divide = field(default_factory=_Divide)
    _by_total: _Divide = field(default_factory=_Divide)  # some limits include the reply

    def see(self, prompt_tokens: float, output_tokens: float, accepted: bool) -> None:
        for divide, tokens in ((self._by_prompt, prompt_tokens), (self._by_total, prompt_tokens + output_tokens)):
            if accepted:
                divide.longest_accepted = max(divide.longest_accepted, tokens)
            else:
                divide.shortest_refused = min(divide.shortest_refused, tokens)
        if accepted:
            self.accepted += 1
            self._accepted_since_refusal += bool(self.refused)
            self._shortest_accepted = min(self._shortest_accepted, prompt_tokens)
        else:
            self.refused += 1

    @property
    def found(self) -> bool:
        """Whether only the longest calls were refused, and there are too many for that to be chance."""
        if self.refused < _LEAST_REFUSALS or self._accepted_since_refusal < _LEAST_REFUSALS:
            return False
        # If all prompts are about the same length, a refusal says nothing about length.
        lengths_differ = self._by_prompt.shortest_refused > (1 + 3 * _PLAN_ERROR) * self._shortest_accepted
        if not (lengths_differ and (self._by_prompt.clean or self._by_total.clean)):
            return False
        # If refusals were random, they would fall on exactly the longest calls once in this many times.
        return math.comb(self.accepted + self.refused, min(self.refused, self.accepted, 20)) > 1 / _CHANCE

    @property
    def longest_accepted(self) -> float:
        """Prompt plus output tokens, since a context window holds both."""
        return self._by_total.longest_accepted
