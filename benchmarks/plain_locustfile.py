"""The baseline: a streaming client as one would write it with Locust's HttpUser. It saves its TTFTs to $TTFT_FILE."""

import json
import os
import random
import time
from pathlib import Path

from locust import HttpUser, events, task

from loadgen.workload.text import WORDS

PROMPT = " ".join(random.Random(0).choices(WORDS, k=68_000))[: 4 * 68_000]
ttfts = []


class Streamer(HttpUser):
    @task
    def call(self):
        body = {"model": "pacer", "stream": True, "max_tokens": 250, "messages": [{"role": "user", "content": PROMPT}]}
        began, first = time.perf_counter(), None
        for line in self.client.post("/v1/chat/completions", json=body, stream=True).iter_lines(chunk_size=None):
            if line.startswith(b"data: {") and json.loads(line[6:])["choices"] and first is None:
                first = time.perf_counter()
        ttfts.append(first - began)


@events.quitting.add_listener
def save(**_):
    Path(os.environ["TTFT_FILE"]).write_text(json.dumps(ttfts[len(ttfts) // 5 :]))
