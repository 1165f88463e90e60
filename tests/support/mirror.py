"""A mirror, started as a user starts one, and plain requests to it."""

import http.client
import json
import re
import signal
import subprocess
from pathlib import Path

from support.command import COMMAND, lines, until


class Mirror:
    def __init__(self, *flags, out="mirrored", **options):
        self.folder = Path(out)
        command = [*COMMAND, "mirror", "--listen", "127.0.0.1:0", "--out", out, *map(str, flags)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
        self.stderr = self.process.stderr.readline()
        found = re.search(r"Mirror at (http://127.0.0.1:(\d+))", self.stderr)
        assert found, self.stderr
        self.url, self.port = found[1], int(found[2])

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.stdout, rest = self.process.communicate(timeout=90)
        self.stderr += rest
        assert "Traceback" not in self.stderr, self.stderr
        return self.process.returncode

    def open(self, body=None, path="/v1/chat/completions", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection.request("POST" if data else "GET", path, data, {n.replace("_", "-"): v for n, v in headers.items()})
        response = connection.getresponse()
        response.connection = connection
        return response

    def ask(self, *args, **headers):
        response = self.open(*args, **headers)
        return response.status, response.read()

    def recorded(self, count, name="capture.jsonl"):
        until(lambda: (self.folder / name).read_text().count("\n") >= count)
        return lines(self.folder / name)

    def read(self, name):
        return json.loads((self.folder / name).read_text())


def chat(text="hello", tokens=4, **more):
    messages = [{"role": "system", "content": "be brief"}, {"role": "user", "content": text}]
    return {"model": "mock", "stream": True, "max_tokens": tokens, "messages": messages} | more
