"""What the prefix cache knows of a call's text. It holds no words: only where the text is the same as another's."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple


class Segment(NamedTuple):
    """A piece of text. Two with one key are the same, as far as the shorter goes."""

    key: Hashable
    tokens: int


class Content(NamedTuple):
    """A prompt and its reply, in segments. A segment's id stands for its own text and for all that precedes it."""

    ends: Sequence[int]  # of each segment, in tokens from the start
    ids: Sequence[int]

    def followed_by(self, segments: Iterable[Segment]) -> "Content":
        ends = list(self.ends)
        ids = list(self.ids)
        end = ends[-1] if ends else 0
        last_id = ids[-1] if ids else 0
        for key, tokens in segments:
            if tokens > 0:
                last_id = hash((last_id, end, key))
                end += tokens
                ids.append(last_id)
                ends.append(end)
        return Content(ends, ids)

    def id_at(self, token: int) -> int:
        return self.ids[bisect_right(self.ends, token)]

    def common_tokens(self, other: "Content") -> int:
        """The length of the prefix that the two share."""
        ours = self.ids
        theirs = other.ids
        segments = min(len(ours), len(theirs))
        if ours[segments - 1] != theirs[segments - 1]:
            segments = bisect_left(range(segments), True, key=lambda place: ours[place] != theirs[place])
        return min(self.ends[segments - 1], other.ends[segments - 1]) if segments else 0


NO_CONTENT = Content((), ())


def content_of_blocks(hashes: Sequence[int], block_tokens: int) -> Content:
    """From a hash for each block, of all the text up to its end."""
    return Content(range(block_tokens, (len(hashes) + 1) * block_tokens, block_tokens), hashes)
