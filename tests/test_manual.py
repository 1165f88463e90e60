"""Every command in the README and the job pages, against the simulator, and every link in the docs."""

import re
import shlex
import subprocess

import pytest
from support.command import ROOT, loadgen
from support.mirror import chat

# Later flags win, so these only make each command short.
_BRIEF = ["--duration", "1", "--warmup", "0", "--drain", "1", "--users", "2"]
SHORT = {
    "run": _BRIEF,
    "ab": [*_BRIEF, "--tool-checks", "0"],
    "sweep": [*_BRIEF, "--max-levels", "1", "--max-duration", "1"],
}


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    return [shlex.split(line, comments=True) for line in blocks.replace("\\\n", " ").splitlines() if line.strip()]


def through_a_mirror(mirror, flags):
    proxy = mirror(*flags, "--listen", "127.0.0.1:0", "--warmup", 0, out=flags[flags.index("--out") + 1])
    for session in range(12):
        body = chat(f"word{session} " * 200, model="sim", stream_options={"include_usage": True})
        for _ in range(2):
            assert proxy.ask(body)[0] == 200
            body["messages"] += [{"role": "assistant", "content": "yes"}, {"role": "user", "content": "go on " * 50}]
    return proxy.stop()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/jobs/*.md"))], ids=lambda page: page.name)
def test_commands(page, fleet, mirror):
    url, other = fleet(cost_scale=0.05), fleet(cost_scale=0.05)
    hosts = {
        "new:8000": other,
        "staging:4000": other,
        "vllm-0:8000": f"{url}/replicas/0",
        "vllm-1:8000": f"{url}/replicas/1",
    }
    for program, *words in commands(page):
        if program == "make":  # these tests are `make test`, and test_run.py runs what `make demo` does
            subprocess.run(["make", "-n", "-C", ROOT, *words], check=True, capture_output=True)
        elif program != "export":
            assert program == "loadgen"
            words = [re.sub(r"http://([^/]+)", lambda found: hosts.get(found[1], url), word) for word in words]
            if words[0] == "mirror":
                assert through_a_mirror(mirror, words[1:]) in (0, 3)
                continue
            words = ["smoke" if word == "copilot" and words[0] != "size" else word for word in words]
            trials = ["--trials", "1"] if words[0] == "ab" else []
            result = loadgen(*words, *SHORT.get(words[0], []), *trials)
            verdicts = (0, 1, 3) if words[0] in ("ab", "compare", "sweep") or "--slo" in words else (0,)
            assert result.status in verdicts and result.stdout and "no verdict" not in result.stdout, result.stderr
            assert "The sweep stopped" not in result.stdout


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                page,
                anchor,
            )
