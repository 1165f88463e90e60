"""Markdown for a pull request."""

import re
from typing import Any

from loadgen.report import words
from loadgen.report.run import overview, tables
from loadgen.report.run.tables import Table


def text(value: object) -> str:
    """Others' text, with nothing left that Markdown, HTML or a forge's mentions would act on."""
    escaped = re.sub(r"([\\`*_\[\]|~#!$])", r"\\\1", words.plain(value))
    for char, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@&#8203;"), ("://", ":&#8203;//")):
        escaped = escaped.replace(char, entity)
    return escaped


def table(content: Table) -> list[str]:
    if not content.rows:
        return []
    header, *rows = (f"| {' | '.join(map(text, row))} |" for row in [content.columns, *content.rows])
    return [header, "|---|" + "--:|" * (len(content.columns) - 1), *rows, ""]


def bullets(heading: str, lines: list[str]) -> list[str]:
    return [f"### {heading}", "", *(f"- {text(line)}" for line in lines), ""] if lines else []


def code(command: str) -> list[str]:
    return ["    " + words.plain(command), ""]


def run_report(summary: dict[str, Any], description: dict[str, Any]) -> str:
    causes = table(tables.causes(summary))
    lines = [
        f"## {text(words.title(summary))}",
        "",
        *bullets("This run is not valid", summary["invalid_reasons"]),
        *bullets("The fleet stalled", overview.stalls(summary)),
        *(f"- **{label or 'Failed'}:** {text(fact)}" for label, fact in overview.facts(summary)),
        "",
        *table(tables.latency(summary)),
        *table(tables.classes(summary)),
        *bullets("Findings", [overview.finding_line(finding) for finding in summary["findings"]]),
        *(["### Why the cache missed", "", *causes] if causes else []),
        *bullets("Warnings", summary["warnings"]),
        *code(description["command"]),
    ]
    return "\n".join(lines)
