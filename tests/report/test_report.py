"""The HTML, Markdown and CSV reports."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support.browser import opened
from support.command import ROOT, loadgen, run
from support.mock import chunk

MODEL = "<script>window.ran=1</script>[bold]"
ERROR = "=HYPERLINK(1) </pre><img src=x onerror='window.ran=1'> | [a](b) \x1b[2J"
REPLICA = "=1+1 <a href='x'>it</a>"


@pytest.fixture
def hostile(serve):
    def answer(call):
        if call.number % 9 != 8:
            return call.answer(headers={"x-litellm-model-id": f"{REPLICA}{call.number % 2}"}, cached=0)
        call.begin()
        call.write(chunk(error=ERROR))
        return call.write(b"")

    return run("smoke", "--target", serve(answer, models=[MODEL]).url, "--sessions", 8)


def test_others_text_stays_text_in_the_terminal_markdown_and_csv(hostile):
    assert MODEL in hostile.stdout and ERROR[:30] in hostile.stdout and "\x1b" not in hostile.stdout + hostile.stderr
    rendered = MarkdownIt("commonmark").enable("table").render((hostile.folder / "report.md").read_text())
    assert "&lt;script&gt;" in rendered and not any(tag in rendered for tag in ("<script", "<img", "<a "))
    for name, expected in (("summary.csv", "'" + ERROR[:12]), ("timeline.csv", "'" + REPLICA)):
        with (hostile.folder / name).open() as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert any(cell.startswith(expected) for cell in cells) and not any(cell.startswith("=") for cell in cells)


@pytest.mark.browser
def test_others_text_stays_text_in_the_page(hostile):
    with opened(hostile.folder / "report.html") as page:
        assert page.evaluate("window.ran") is None and page.locator("main img, main a").count() == 0
        assert MODEL in page.inner_text("h1") and ERROR[:40] in page.inner_text("#answer")
        assert REPLICA in page.text_content("#timelines .legend")


@pytest.mark.browser
@pytest.mark.slow
def test_the_page_opens_offline_at_desktop_and_phone_widths():
    result = run("smoke", "--users", 8, "--duration", "6s", "--gpu-hour-price", 2)
    alone = shutil.copy(result.folder / "report.html", "alone.html")
    for width in (1280, 375):
        with opened(alone, width) as page:
            sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
            assert " ".join(sections) == "answer findings split cache latency turns timelines sessions settings"
            assert page.locator(".chart .plot-container").count() == page.locator(".chart").count() >= 5
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert "simulated fleet" in page.inner_text("header") and "sub1" in page.text_content("#sessions")


def test_a_folder_with_only_its_description_still_reports():
    result = run("smoke", "--sessions", 1, "--sim", "cost_scale=0.01")
    for file in result.folder.iterdir():
        if file.name != "run.json":
            file.unlink()
    assert loadgen("report", result.folder).status == 3
    assert "not valid" in (result.folder / "report.html").read_text() and result.summary["ttft_s"]["p50"] is None


def test_a_stored_run_from_real_vllm_opens_with_the_same_figures():
    folder = shutil.copytree(ROOT / "results/reference/copilot-vllm-cpu", "stored")
    before, after = (
        json.loads(text)
        for text in (Path(folder, "summary.json").read_text(), loadgen("report", folder, "--json").stdout)
    )
    assert after["valid"] and (after["calls"], after["cache"]["tokens"]) == (before["calls"], before["cache"]["tokens"])
    assert after["split"]["gpu_time"] == pytest.approx(before["split"]["gpu_time"], rel=0.02)
