"""The files that launch us, and the ways in which we fit in."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from support.browser import chromium
from support.command import ROOT, TINY, loadgen, run, until
from support.stack import free_port

import loadgen as api
from loadgen.cli.app import load_command
from loadgen.config.layers import read_config
from loadgen.config.settings import resolve

RUNNERS = ROOT / "runners"


def parses(args):
    name, *rest = args
    load_command(name).make_context(name, rest)
    return True


@pytest.mark.parametrize(
    ("schema", "files"), [("compose-spec", "compose/[chr]*.yaml"), ("github-workflows", "ci/*.yml")]
)
def test_compose_files_and_the_workflow_pass_their_schemas(schema, files):
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}", *RUNNERS.glob(files)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_compose_publishes_on_loopback_and_gives_us_valid_settings():
    services = yaml.safe_load((RUNNERS / "compose/common.yaml").read_text())["services"]
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service.get("ports", []))
    assert parses(services["loadgen"]["command"]) and parses(services["gpu-exporter"]["command"])
    assert resolve(read_config(RUNNERS / "compose/loadgen.yaml")).replicas[0].name == "replica-0"


def test_kubernetes_files_pass_their_schemas_and_no_job_retries():
    jobs = 0
    for item in (item for path in RUNNERS.glob("kubernetes/*.yaml") for item in yaml.safe_load_all(path.read_text())):
        kubernetes_validate.validate(item, "1.32", strict=True)
        if pod := item["spec"].get("template", {}).get("spec"):
            assert parses(pod["containers"][0]["args"])
        if item["kind"] == "Job":
            jobs += 1
            assert (item["spec"]["backoffLimit"], pod["restartPolicy"]) == (0, "Never") and item["spec"][
                "activeDeadlineSeconds"
            ]
    assert jobs == 3


def test_the_schema_takes_every_built_in_profile_and_refuses_mistakes():
    checker = jsonschema.Draft202012Validator(json.loads(loadgen("schema").stdout))
    for path in ROOT.glob("workloads/*.yaml"):
        checker.validate(yaml.safe_load(path.read_text()))
    mistakes = [
        {"turn": 3},
        {"tools": {"order": "random"}},
        {"think_time": {"middle": 1}},
        {"think_time": "soon"},
        {"mix": {"chat": 0}},
    ]
    assert not any(map(checker.is_valid, mistakes))


def test_the_python_interface(serve):
    base = api.run("fixed", target=serve().url, sessions=12, set={"output_tokens": 4}, out=Path("base"))
    assert (
        base.calls["measured"].sum() == base.summary["calls"]["ok"] == len(base.turns) == 12
        and "gevent" not in sys.modules
    )
    assert api.compare(base, "base", median=0.2)["metrics"]["ttft_p50"]["ratio"] == 1
    assert api.load(ROOT / "results/reference/copilot-vllm-cpu").samples["output_tokens"].max() > 0
    with pytest.raises(api.BadInput, match="Did you mean 'users'"):
        api.run("fixed", user=3)


def test_the_usual_environment(serve, monkeypatch):
    server = serve(key="from-the-environment")
    for name, value in {
        "OPENAI_BASE_URL": server.url + "/v1",
        "OPENAI_API_KEY": server.key,
        "FORCE_COLOR": "1",
    }.items():
        monkeypatch.setenv(name, value)
    colours = re.compile(r"\x1b\[[\d;]*3\dm")
    assert (
        colours.search(run(*TINY, "--sessions", 1, "--set", "think_time=1", "--token-budget", 1).stdout)
        and server.posts
    )
    monkeypatch.setenv("NO_COLOR", "1")
    assert not colours.search(loadgen("report", "out").stdout) and resolve({}).target is None
    for name, value in {
        "_LOADGEN_COMPLETE": "complete_bash",
        "COMP_WORDS": "loadgen sweep --sl",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert loadgen().stdout.split() == ["--slo"]


@pytest.mark.browser
@pytest.mark.slow
def test_the_locustfile_from_locusts_web_page(fleet):
    port, url = free_port(), fleet(cost_scale=0.1)
    flags = ["-f", RUNNERS / "locustfile.py", "--web-host", "127.0.0.1", "--web-port", str(port), "--workload", "smoke"]
    with open("log", "w") as log, subprocess.Popen([sys.executable, "-m", "locust", *flags], stderr=log) as locust:
        try:
            until(lambda: "Starting web interface" in Path("log").read_text())
            with chromium() as browser:
                page = browser.new_page()
                page.goto(f"http://127.0.0.1:{port}")
                page.fill("input[name=userCount]", "3")
                page.fill("input[name=host]", url)
                page.get_by_role("button", name="Start").click()
                page.get_by_role("row").filter(has_text="TTFT").filter(has_text="smoke (simulated)").wait_for()
                page.get_by_role("button", name="Stop").click()
                page.get_by_role("button", name="New").wait_for()
                total = page.request.get(f"http://127.0.0.1:{port}/stats/requests").json()["stats"][-1]
        finally:
            locust.terminate()
    assert total["num_requests"] > 3 and total["num_failures"] == 0 and "Traceback" not in Path("log").read_text()
