"""Real servers on a CPU, started by the project's own scripts."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from meter import free_port

from support.command import ROOT

SCRIPTS = ROOT / "runners" / "stack"


class Stack:
    def __init__(self, folder):
        self.folder, self.environment = Path(folder), os.environ | {"STACK_RUN": folder}

    def serve(self, kind, *args, port=None):
        port = port or free_port()
        subprocess.run([SCRIPTS / "serve.sh", kind, str(port), *map(str, args)], env=self.environment, check=True)
        return port

    def gateway(self, engine, replicas):
        """The flags of a run through LiteLLM, with affinity, to new replicas."""
        self.replicas = [free_port() for _ in range(replicas)]
        with ThreadPoolExecutor() as pool:
            engines = [pool.submit(self.serve, engine, port=port) for port in self.replicas]
            port = self.serve("litellm", "on", *self.replicas)
            for started in engines:
                started.result()
        self.url = f"http://127.0.0.1:{port}"
        self.metrics = [word for port in self.replicas for word in ("--metrics", f"http://127.0.0.1:{port}")]
        return ["--target", self.url, "--api-key", self.key, *self.metrics]

    @property
    def key(self):
        return (self.folder / "litellm.key").read_text().strip()


@contextmanager
def real_servers():
    with tempfile.TemporaryDirectory() as folder:
        stack = Stack(folder)
        try:
            yield stack
        finally:
            subprocess.run([SCRIPTS / "stop.sh"], env=stack.environment, check=False)
