"""The sampler process: a thread for each source, so that one that hangs delays no other."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from loadgen.net.redact import scrub
from loadgen.process import pipes
from loadgen.store.folder import SAMPLES, Appender
from loadgen.store.job import Clock
from loadgen.store.samples import ComponentKind, FailedSample, Sample
from loadgen.telemetry import prometheus
from loadgen.telemetry.reading import Reading, Unavailable
from loadgen.telemetry.sampling_order import SAMPLING, SamplingOrder, SourceToSample

EDGE_WAIT_S = 2.0  # for the first and the last sample

WriteSamples = Callable[[Sequence[Sample | FailedSample]], None]


def _reader(source: SourceToSample) -> Callable[[], list[Reading]]:
    if source.endpoint:
        return partial(prometheus.scrape, source.endpoint, source.only)
    from loadgen.telemetry.nvml import LocalGpus  # loads NVIDIA's bindings, which most runs do not need

    return LocalGpus(source.indexes).read


class SourceSampler(threading.Thread):
    """Samples one source until told to stop, and then once more."""

    def __init__(
        self, source: SourceToSample, clock: Callable[[], float], interval_s: float, write: WriteSamples
    ) -> None:
        super().__init__(name=source.name, daemon=True)
        self.has_sampled = threading.Event()
        self.stop = threading.Event()
        self._read = _reader(source)
        self._secrets = source.endpoint.secrets if source.endpoint else []
        self._clock = clock
        self._interval_s = interval_s
        self._write = write
        self._last_readings: dict[tuple[ComponentKind, str], Reading] = {}

    def _as_sample(self, reading: Reading, at_s: float) -> Sample:
        sample = Sample(at_s, self.name, reading.kind, reading.component, reading.values)
        last = self._last_readings.get((reading.kind, reading.component))
        if last is None or last.info != reading.info or last.refused != reading.refused:
            sample.info = reading.info
            sample.refused = reading.refused
        self._last_readings[reading.kind, reading.component] = reading
        return sample

    def take_samples(self) -> Sequence[Sample | FailedSample]:
        began_s = self._clock()
        try:
            readings = self._read()
        except Unavailable as error:
            return [FailedSample(round(began_s, 4), self.name, scrub(str(error), self._secrets))]
        midway_s = round((began_s + self._clock()) / 2, 4)
        return [self._as_sample(reading, midway_s) for reading in readings]

    def run(self) -> None:
        self._write(self.take_samples())
        self.has_sampled.set()
        is_stopping = False
        while not is_stopping:
            until_next_s = self._interval_s - self._clock() % self._interval_s
            is_stopping = self.stop.wait(until_next_s)
            self._write(self.take_samples())


class _SharedFile:
    """samples.jsonl, for several threads."""

    def __init__(self, folder: Path) -> None:
        self._file = Appender(folder / SAMPLES)
        self._lock = threading.Lock()

    def write(self, samples: Sequence[Sample | FailedSample]) -> None:
        with self._lock, suppress(OSError):  # on a full disk, the master stops the run and says why
            self._file.lines(sample.stored_form() for sample in samples)

    def block_writes(self) -> None:
        """For good, so that our exit cuts no line."""
        self._lock.acquire()


def _wait_for_all(waits: list[Callable[[float], object]]) -> None:
    deadline = time.monotonic() + EDGE_WAIT_S
    for wait in waits:
        wait(deadline - time.monotonic())


def main() -> None:
    parent = pipes.orders()
    message = next(parent, None)
    if not message:
        return
    order = SamplingOrder.from_message(message)
    file = _SharedFile(Path(order.folder))
    clock = Clock(order.epoch)
    samplers = [SourceSampler(source, clock, order.interval_s, file.write) for source in order.sources]
    for sampler in samplers:
        sampler.start()
    _wait_for_all([sampler.has_sampled.wait for sampler in samplers])
    pipes.say({SAMPLING: True})

    pipes.wait_until_closed(parent)
    for sampler in samplers:
        sampler.stop.set()
    _wait_for_all([sampler.join for sampler in samplers])
    file.block_writes()


if __name__ == "__main__":
    main()
