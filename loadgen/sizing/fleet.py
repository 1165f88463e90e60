# TRANSITIONAL
from typing import Any

from loadgen.sizing.estimate import estimate_fleet
from loadgen.sizing.settings import SizeSettings
from loadgen.sizing.traffic import Traffic
from loadgen.store.records import to_json


def size(question: SizeSettings, traffic: Traffic) -> Any:
    return to_json(estimate_fleet(question, traffic))
