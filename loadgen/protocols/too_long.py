"""Recognising that a server refuses prompts for their length, from which prompts it refuses, whatever its words."""

import math
from dataclasses import dataclass, field

_LEAST_REFUSALS = 3
_LEAST_SHARE = 0.75  # of all refusals, since a server may also fail now and then for other reasons
_CHANCE = 0.001  # the highest accepted probability that the longest calls were refused by coincidence
_PLAN_ERROR = 0.03  # our lengths are planned, and the server's own count differs a little


@dataclass(frozen=True)
class _Refusal:
    tokens: float
    accepted_before: int  # how many calls had been accepted by then


@dataclass
class _Boundary:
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
    _by_prompt: _Boundary = field(default_factory=_Boundary)
    _by_total: _Boundary = field(default_factory=_Boundary)  # some limits include the reply

    def see(self, prompt_tokens: float, output_tokens: float, accepted: bool) -> None:
        total_tokens = prompt_tokens + output_tokens
        if accepted:
            self._by_prompt.accept(prompt_tokens)
            self._by_total.accept(total_tokens)
            self.accepted += 1
        else:
            self._by_prompt.refuse(_Refusal(prompt_tokens, self.accepted))
            self._by_total.refuse(_Refusal(total_tokens, self.accepted))
            self.refused += 1

    @property
    def found(self) -> bool:
        """Whether the longest calls were refused, and few others, too often for that to be chance."""
        boundaries = (self._by_prompt, self._by_total)
        return any(boundary.shows_limit(self.accepted, self.refused) for boundary in boundaries)

    @property
    def longest_accepted(self) -> float:
        """Prompt plus output tokens, since a context window holds both."""
        return self._by_total.longest_accepted
