# TRANSITIONAL
from loadgen.sizing.settings import SizeSettings
from loadgen.sizing.traffic import Traffic, read_traffic

Question = SizeSettings


def traffic(question: SizeSettings) -> Traffic:
    return read_traffic(question.workload, question.interactivity)
