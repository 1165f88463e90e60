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
_LEAST_SHARE = 0.75  # of all refusals, since a server may also fail now and then for other reasons
_CHANCE = 0.001  # the highest accepted probability that the longest calls were refused by coincidence
_PLAN_ERROR = 0.03  # our lengths are planned, and the server's own count differs a little


def says_too_long(message: str) -> bool:
    return bool(_TOO_LONG.search(message))


@dataclass(frozen=True)
class _Refusal:
    tokens: float
    accepted_before: int  # how many calls had been


@dataclass
class _Divide:
    """The boundary between accepted and refused calls, by one measure of their length in tokens."""

    shortest_accepted: float = math.inf
    longest_accepted: float = 0.0
    above: list[_Refusal] = field(default_factory=list)  # longer than every accepted call, within our error

    def accept(self, tokens: float) -> None:
        self.shortest_accepted = min(self.shortest_accepted, tokens)
        if tokens > self.longest_accepted:
            self.longest_accepted = tokens
            self.above = [refusal for refusal in self.above if self._is_above(refusal)]

    def refuse(self, refusal: _Refusal) -> None:
        if self._is_above(refusal):
            self.above.append(refusal)

    def _is_above(self, refusal: _Refusal) -> bool:
        return refusal.tokens > (1 - _PLAN_ERROR) * self.longest_accepted

    def shows_limit(self, accepted: int, refused: int) -> bool:
        if len(self.above) < max(_LEAST_REFUSALS, _LEAST_SHARE * refused):
            return False
        if accepted - self.above[0].accepted_before < _LEAST_REFUSALS:
            return False  # the server may simply have gone down
        if min(refusal.tokens for refusal in self.above) <= (1 + 3 * _PLAN_ERROR) * self.shortest_accepted:
            return False  # all calls are about as long, so a refusal says nothing about length
        longest = min(len(self.above), 20)
        # The chance that random refusals would take in all of the longest calls.
        return math.comb(refused, longest) / math.comb(accepted + refused, longest) < _CHANCE


@dataclass
class LengthRefusals:
    """Detects a length limit from which calls are refused. Pass calls to `see` in the order that they ended."""

    accepted: int = 0
    refused: int = 0
    _by_prompt: _Divide = field(default_factory=_Divide)
    _by_total: _Divide = field(default_factory=_Divide)  # some limits include the reply

    def see(self, prompt_tokens: float, output_tokens: float, accepted: bool) -> None:
        for divide, tokens in ((self._by_prompt, prompt_tokens), (self._by_total, prompt_tokens + output_tokens)):
            if accepted:
                divide.accept(tokens)
            else:
                divide.refuse(_Refusal(tokens, self.accepted))
        self.accepted += accepted
        self.refused += not accepted

    @property
    def found(self) -> bool:
        """Whether the longest calls were refused, and few others, too often for that to be chance."""
        return any(divide.shows_limit(self.accepted, self.refused) for divide in (self._by_prompt, self._by_total))

    @property
    def longest_accepted(self) -> float:
        """Prompt plus output tokens, since a context window holds both."""
        return self._by_total.longest_accepted
