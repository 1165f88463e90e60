"""A comparison together with the trials behind it."""

from dataclasses import dataclass
from typing import Any

from loadgen.analysis.comparison.metrics import Pairs


@dataclass(frozen=True)
class Judgement:
    comparison: dict[str, Any]  # comparison.json
    pairs: Pairs  # for its charts; empty where the verdict is withheld
