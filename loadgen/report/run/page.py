"""report.html: one file that opens offline."""

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import yaml

from loadgen import __version__
from loadgen.analysis.summary import Analysis
from loadgen.protocols.outcome import OK
from loadgen.report import charts, words
from loadgen.report.run import overview, tables
from loadgen.report.words import number, seconds, share
from loadgen.store.run import Run


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("loadgen.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.globals |= {"tables": tables, "overview": overview, "words": words, "version": __version__}
    return environment


def render(template: str, **values: Any) -> str:
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return _templates().get_template(template).render(plotly=plotly, **values)


def _tiles(summary: dict[str, Any]) -> list[tuple[str, str, str]]:
    """The label, the figure and a line under it."""
    cache, calls, energy, cost = (summary[name] for name in ("cache", "calls", "energy", "cost"))
    hit_rate = cache["server_hit_rate"] if cache["hit_rate"] is None else cache["hit_rate"]
    tiles = [
        ("First token", seconds(summary["ttft_s"]["p50"]), f"median; p95 {seconds(summary['ttft_s']['p95'])}"),
        (
            "Tokens/s for a call",
            number(summary["interactivity"]["p50"]),
            f"median; p10 {number(summary['interactivity']['p10'])}",
        ),
        (
            "Output tokens/s",
            number(summary["throughput"]["output_tokens_per_s"]),
            f"{number(summary['throughput']['calls_per_s'])} calls/s",
        ),
        ("Cache hit rate", share(hit_rate), f"ideal {share(cache['ideal_hit_rate'])}"),
        ("Failed calls", f"{calls['failed']:,}", f"of {calls['total']:,}"),
    ]
    if cost["per_million_output_tokens"] is not None:
        return [
            *tiles,
            (
                "Cost per 1M output",
                number(cost["per_million_output_tokens"]),
                f"{number(cost['per_session'])} a session",
            ),
        ]
    if energy["joules"] is not None:
        return [
            *tiles,
            (
                "Joules per output token",
                number(energy["joules_per_output_token"]),
                f"{number(energy['mean_watts'])} W on average",
            ),
        ]
    return tiles


def _answer(summary: dict[str, Any]) -> str:
    calls, time = summary["calls"], summary["split"]["gpu_time"]
    if not calls["ok"]:
        return "No call succeeded in the measured window."
    failed = f"{calls['failed']:,} failed" if calls["failed"] else "none failed"
    load = words.load(summary["load"]["users"], summary["load"]["rate"])
    sentences = [f"With {load}, the fleet answered {calls['ok']:,} calls and {failed}."]
    if summary["stalls"]["count"] and calls["cancelled"]:
        sentences.append(f"Another {calls['cancelled']:,} were still waiting when the run ended.")
    if time["prefill_share"] is not None:
        busy, prefill = 1 - time["idle_s"] / time["wall_s"], time["prefill_share"]
        sentences.append(
            f"Its GPUs were busy an estimated {busy:.0%} of the time, and spent {prefill:.0%} of that on prefill."
        )
    if summary["findings"]:
        title = summary["findings"][0]["title"]
        sentences.append(f"The largest loss: {title[0].lower()}{title[1:]}.")
    return " ".join(sentences)


def _distributions(run: Run, analysis: Analysis) -> list[charts.Figure]:
    good = run.calls.loc[run.calls["measured"] & (run.calls["outcome"] == OK), ["workload", "ttft_s", "tpot_s"]]
    classes = {str(name): calls for name, calls in good.groupby("workload")}
    figures = [
        charts.distribution({name: calls["ttft_s"] for name, calls in classes.items()}, "TTFT"),
        charts.distribution({name: calls["tpot_s"] for name, calls in classes.items()}, "TPOT"),
        charts.distribution({"turns": analysis.turns["latency_s"]}, "Turns that finished"),
    ]
    return [figure for figure in figures if figure]


def _setup(run: Run, summary: dict[str, Any]) -> list[tuple[str, str]]:
    description, server = run.description, run.description["server"]
    gpus = {
        f"{gpu['info'].get('name', 'unnamed')}, driver {gpu['info'].get('driver') or 'unknown'}"
        for gpu in summary["gpus"]
    }
    limits = {number(gpu["power_limit_w"]["max"]) for gpu in summary["gpus"] if "power_limit_w" in gpu}
    sizes = {engine["info"].get("settings", {}).get("kv_cache_size_tokens") for engine in summary["engines"]} - {None}
    facts = {
        "Target": server["url"],
        "Engine": server["version"] or server["fingerprint"],
        "LiteLLM": server["litellm"],
        "KV tokens per engine": ", ".join(sorted(sizes)),
        "GPUs": "; ".join(sorted(gpus)) + (f"; power limit {', '.join(sorted(limits))} W" if limits else ""),
        "Seed and salt": f"{run.job.seed}, {run.job.salt}",
        "Started": description["started"],
    }
    return [(name, value) for name, value in facts.items() if value]


def run_page(run: Run, analysis: Analysis) -> str:
    summary = analysis.summary
    settings = {
        name: value
        for name, value in run.description["settings"].items()
        if value not in (None, [], {}) and name != "out"
    }
    return render(
        "run.html",
        summary=summary,
        title=words.title(summary),
        simulated=summary["simulated"],
        answer=_answer(summary),
        tiles=_tiles(summary),
        distributions=_distributions(run, analysis),
        timelines=charts.timelines(analysis.timeline),
        waterfalls=charts.waterfalls(run.calls, analysis.turns),
        setup=_setup(run, summary),
        command=run.description["command"],
        settings=yaml.safe_dump(settings, sort_keys=False, allow_unicode=True),
        workload=yaml.safe_dump(
            run.job.workload.get("profile", run.job.workload), sort_keys=False, default_flow_style=None
        ),
    )
