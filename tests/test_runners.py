"""The files in runners/ that launch us, and the schema that editors use."""

import subprocess
import sys
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from support.browser import chromium
from support.command import ROOT, invoke, until
from support.stack import free_port

from loadgen.cli.app import load_command
from loadgen.config.layers import read_config
from loadgen.config.settings import resolve

RUNNERS = ROOT / "runners"


def assert_parses(args):
    name, *flags = args
    load_command(name).make_context(name, flags)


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
    assert_parses(services["loadgen"]["command"])
    assert_parses(services["gpu-exporter"]["command"])
    assert resolve(read_config(RUNNERS / "compose/loadgen.yaml")).replicas[0].name == "replica-0"


def test_kubernetes_files_pass_their_schemas_and_no_job_retries():
    objects = [item for path in RUNNERS.glob("kubernetes/*.yaml") for item in yaml.safe_load_all(path.read_text())]
    for item in objects:
        kubernetes_validate.validate(item, "1.32", strict=True)
        if pod := item["spec"].get("template", {}).get("spec"):
            assert_parses(pod["containers"][0]["args"])
    jobs = [item["spec"] for item in objects if item["kind"] == "Job"]
    assert len(jobs) == 3
    for job in jobs:
        assert job["backoffLimit"] == 0
        assert job["template"]["spec"]["restartPolicy"] == "Never"
        assert job["activeDeadlineSeconds"]


def test_the_schema_takes_every_built_in_profile_and_refuses_mistakes():
    checker = jsonschema.Draft202012Validator(invoke("schema").json)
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


@pytest.mark.browser
@pytest.mark.slow
def test_the_locustfile_from_locusts_web_page(fleet):
    port = free_port()
    url = fleet(cost_scale=0.1)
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
    assert total["num_requests"] > 3
    assert total["num_failures"] == 0
    assert "Traceback" not in Path("log").read_text()
