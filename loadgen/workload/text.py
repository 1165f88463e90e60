"""Filler text. Prompts are slices of one shared pool of words, so an idle session holds no text of its own."""

from array import array
from functools import cache
from itertools import accumulate
from pathlib import Path
from random import Random

import orjson

from loadgen.config.files import read_text
from loadgen.errors import BadInput

# After a space, each is one token in the GPT-2 and SmolLM2 vocabularies. The probe measures the rate on the target.
_COMMON_TEXT = """
the of and to in is it you that he was for on are with as his they be at one have this from or had by hot but some
what there we can out other were all your when up use word how said an each she which do their time if will way about
many then them would like so these her long make thing see him two has look more day could go come did my no most who
over know than call may down side been now find any new work part take get made live back only year came show good me
give our name very just form much say help low line turn same mean move right boy old too does tell set want air well
also play end put home read hand port add even land here must big high such act why ask men went kind off need try us
near own page food sun four let keep eye last door city tree hard saw far sea draw left late run real life few stop
open seem next walk ease both mark book mile car feet care girl ever red list feel talk bird soon body dog song ship
area half rock fire told knew pass farm top king size best hour true am step hold west fast five sing six less ten war
lay map love road rain rule pull cold fall lead cry dark note wait plan star box rest able done town fine fly unit
mind tail fact inch lot stay full blue deep moon foot busy test boat gold dry ago ran game hot yes miss heat snow bed
sit fill east base cut sure wood main once ball wave drop wide sail vary pair pick ice cell bank line root sky wall
wish wild kept edge sign past soft fun gas bear hope meet job gone trip milk lake hair iron age law row lie sum leg
"""
WORDS = sorted(set(_COMMON_TEXT.split()))
POOL_WORDS = 1 << 18
MIN_CORPUS_WORDS = 1000
MAX_CORPUS_CHARS = 16 << 20
TAG_WORDS = 4
_MAX_WORD_CHARS = 64  # a longer word (base64, minified code) would throw the token count of every passage that met it
_MASK = (1 << 64) - 1

Segment = bytes | memoryview


def mix(value: int) -> int:
    """Spread an integer over 64 bits (the SplitMix64 finaliser)."""
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & _MASK
    return value ^ value >> 31


def tag(key: int, length: int = TAG_WORDS) -> list[str]:
    """Words that spell a key, so that two texts differ from their first token."""
    return [WORDS[key // len(WORDS) ** digit % len(WORDS)] for digit in range(length)]


class Pool:
    """Words, already escaped for a JSON string, each with its leading space."""

    def __init__(self, words: list[bytes]) -> None:
        self._text = memoryview(b"".join(words))
        self._starts = array("I", accumulate(map(len, words), initial=0))
        self._size = len(words)

    def _slices(self, first: int, words: int) -> list[Segment]:
        """A passage that reaches the end of the pool goes on from its start."""
        slices: list[Segment] = []
        while words > 0:
            last = min(self._size, first + words)
            slices.append(self._text[self._starts[first] : self._starts[last]])
            words -= last - first
            first = 0
        return slices

    def passage(self, key: int, words: int) -> list[Segment]:
        """The text of a key. Its opening and its body come from two places, so keys rarely collide in both."""
        opening_words = min(words, TAG_WORDS)
        opening = _common_pool()._slices(key % POOL_WORDS, opening_words)
        body = self._slices((key >> 24) % self._size, words - opening_words)
        return opening + body


@cache
def _common_pool() -> Pool:
    return Pool(Random(0).choices([f" {word}".encode() for word in WORDS], k=POOL_WORDS))


@cache
def pool(corpus: str | None = None) -> Pool:
    """The pool of common words, or of a user's own text."""
    if corpus is None:
        return _common_pool()
    words = read_text(Path(corpus), MAX_CORPUS_CHARS).split()
    if len(words) < MIN_CORPUS_WORDS:
        raise BadInput(f"The corpus {corpus} has {len(words)} words. Give at least {MIN_CORPUS_WORDS:,}.")
    return Pool([b" " + orjson.dumps(word[:_MAX_WORD_CHARS])[1:-1] for word in words])
