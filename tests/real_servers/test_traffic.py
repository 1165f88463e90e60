"""Users' traffic through real programs: LiteLLM's spend log by way of Postgres, nginx, and the OpenAI client."""

import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import openai
import pytest
from meter import background
from support.command import lines, loadgen, run, until
from support.stack import free_port

from loadgen.traces.source import read_trace

pytestmark = pytest.mark.stack
NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{ access_log off; client_body_buffer_size 1m; server {{ listen 127.0.0.1:{port};
  location / {{ mirror /copy; proxy_pass {primary}; proxy_buffering off; proxy_http_version 1.1; }}
  location = /copy {{ internal; proxy_pass {mirror}$request_uri; }} }} }}"""


@pytest.fixture
def psql():
    if not (programs := max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)):
        pytest.skip("Postgres is not installed")
    with tempfile.TemporaryDirectory() as folder:
        owner = {"user": "postgres", "cwd": folder} if os.geteuid() == 0 else {}  # it refuses to run as root
        shutil.chown(folder, owner.get("user", os.geteuid()))
        subprocess.run(
            [programs / "initdb", "-N", "-U", "test", "-A", "trust", folder + "/data"],
            check=True,
            capture_output=True,
            **owner,
        )
        flags = ["-D", folder + "/data", "-k", folder, "-h", "127.0.0.1", "-p", port := free_port()]
        client = [
            programs / "psql",
            "-qAt",
            "-v",
            "ON_ERROR_STOP=1",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-U",
            "test",
            "postgres",
        ]
        with background([programs / "postgres", *flags], port, **owner):
            until(lambda: subprocess.run([*client, "-c", "select 1"], capture_output=True).returncode == 0)
            yield lambda script: subprocess.run(client, input=script, text=True, check=True, stdout=subprocess.DEVNULL)


@pytest.mark.slow
def test_spend_logs_come_back_from_postgres_with_their_sessions_and_tokens(llamacpp, psql):
    (stack, flags), changes = llamacpp, ("tools.count=0", "output_tokens=3", "tool_result_tokens=30", "turns=1")
    small = [word for change in changes for word in ("--set", change)]
    sent = run("smoke", *flags, *small, "--sessions", 2, "--users", 2, "--tag", "mine", timeout=400)
    rows = stack.folder / "spend.jsonl"
    until(lambda: rows.read_text().count('\\"mine\\"') >= len(sent.records) and rows.read_text().endswith("\n"))
    home = Path(os.environ.get("STACK", "~/.cache/loadgen-stack")).expanduser()
    migrations = sorted(home.glob("envs/litellm/lib/*/site-packages/litellm_proxy_extras/migrations/*/migration.sql"))
    psql("\\set ON_ERROR_STOP 0\n" + "\n;".join(path.read_text() for path in migrations))
    mine = [row for row in lines(rows) if "mine" in row["request_tags"]]
    usual = {"created_at": "2026-01-01", "updated_at": "2026-01-01"}
    parsed = [usual | row | {name: json.loads(row[name]) for name in ("metadata", "request_tags")} for row in mine]
    table, page = '"LiteLLM_SpendLogs"', json.dumps(parsed)
    exports = {"a.csv": "csv header", "b.tsv": "(format text, header)"}
    psql(
        f"insert into {table} select * from json_populate_recordset(null::{table}, $rows${page}$rows$);\n"
        + "".join(f"\\copy {table} to {name} with {form}\n" for name, form in exports.items())
        + f"\\copy (select row_to_json(t) from {table} t) to c.jsonl\n\\o d.json\nselect json_agg(t) from {table} t;"
    )
    ours = {}
    for call in sent.records:
        ours.setdefault(call["session"], Counter())[call["prompt_tokens"], call["output_tokens"]] += 1
    for name in (*exports, "c.jsonl", "d.json"):
        theirs = [
            Counter((s.prompt_tokens, s.output_tokens) for s in each.steps) for each in read_trace(Path(name)).recorded
        ]
        assert sorted(map(sorted, map(Counter.items, theirs))) == sorted(
            map(sorted, map(Counter.items, ours.values()))
        ), name
    assert "our own test traffic" in loadgen("fit", "a.csv", "--tag", "mine").stderr
    assert loadgen("fit", "a.csv", "--tag", "mine", "--include-tagged").status == 0


@pytest.mark.slow
def test_the_openai_client_through_nginx_and_a_mirror_to_real_servers(llamacpp, mirror, tmp_path):
    if not shutil.which("nginx"):
        pytest.skip("nginx is not on PATH")
    (stack, _), port = llamacpp, free_port()
    proxy, copies = (
        mirror("--primary", stack.url, "--shadow", f"http://127.0.0.1:{stack.replicas[0]}"),
        mirror(out="copies"),
    )
    Path("nginx.conf").write_text(NGINX.format(port=port, primary=proxy.url, mirror=copies.url))
    with background(["nginx", "-p", tmp_path, "-c", "nginx.conf"], port):
        client, messages = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=stack.key), []
        for question in ("What is the capital of France?", "And of Italy?"):
            messages.append({"role": "user", "content": question})
            asked = {"model": "smol", "messages": messages, "max_tokens": 8, "stream_options": {"include_usage": True}}
            chunks = list(client.chat.completions.create(**asked, stream=True))
            messages.append(
                {"role": "assistant", "content": "".join(c.choices[0].delta.content or "" for c in chunks if c.choices)}
            )
    assert (proxy.stop(), copies.stop()) == (3, 0) and proxy.read("comparison.json")["mirror"]["paired_calls"] == 1
    assert proxy.recorded(2)[-1]["prompt_tokens"] == chunks[-1].usage.prompt_tokens and len(chunks) > 3
    assert len({line["session"] for line in copies.recorded(2)}) == 1
    assert [call["outcome"] for call in lines(proxy.folder / "shadow/calls.jsonl")] == ["ok", "ok"]
