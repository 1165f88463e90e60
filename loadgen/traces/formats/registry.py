"""The formats that we read. To add one, subclass `TableReader` in a module beside this one, and list it here."""

from pkgutil import resolve_name

from loadgen.traces.reader import Reader
from loadgen.traces.values import Record

_MODULES_AND_CLASSES = (
    "weka:Weka",
    "mooncake:Mooncake",
    "bailian:Bailian",
    "azure:Azure",
    "burstgpt:BurstGpt",
    "claude_code:ClaudeCode",
    "spend_logs:SpendLogs",
    "run_folder:RunFolder",
    "capture:Capture",
)
FORMATS: list[type[Reader]] = [resolve_name(f"loadgen.traces.formats.{name}") for name in _MODULES_AND_CLASSES]


def format_of(record: Record) -> type[Reader] | None:
    """Where several recognise it, the one that is known by the most columns."""
    matching = [reader for reader in FORMATS if reader.recognises(record)]
    return max(matching, key=lambda reader: len(reader.columns), default=None)


def describe_formats() -> str:
    """Completes "This file is not ..."."""
    *foreign, last = [reader.title or reader.name for reader in FORMATS if not reader.is_ours]
    ours = [reader.title or reader.name for reader in FORMATS if reader.is_ours]
    return f"a {', '.join(foreign)} or {last} trace, nor a {' or a '.join(ours)} of ours"
