"""A strict, scriptable chat server that shares no code with the product."""

import copy
import json
import re
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def check_history(body):
    """Roles alternate, no message is empty, and each tool call is well-formed, known and answered in order."""
    messages = body["messages"]
    names = [tool["function"]["name"] for tool in body.get("tools", [])]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
    assert "tool_choice" not in body or names
    roles = "".join(message["role"][0] for message in messages)
    assert re.fullmatch(r"su(a(u|t+))*", roles), roles
    unanswered = []
    seen = set()
    for message in messages:
        assert isinstance(message["content"], str)
        assert message["content"].strip()
        if message["role"] == "tool":
            assert message["tool_call_id"] == unanswered.pop(0)
            continue
        assert not unanswered
        for call in message.get("tool_calls", []):
            assert re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"])
            assert call["id"] not in seen
            schema = body["tools"][names.index(call["function"]["name"])]["function"]["parameters"]
            assert json.loads(call["function"]["arguments"]).keys() >= set(schema.get("required", []))
            seen.add(call["id"])
            unanswered.append(call["id"])
    assert not unanswered


def count_tokens(body):
    """A token for each word, 3 more for each message, and about one for each name and mark in tools."""
    words = sum(len(message["content"].split()) + 3 for message in body["messages"])
    extras = [body.get("tools", []), [m["tool_calls"] for m in body["messages"] if "tool_calls" in m]]
    return words + len(re.findall(r"[a-zA-Z]+|[:,{]", json.dumps(extras)))


def chunk(delta=None, finish=None, **rest):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return f"data: {json.dumps({'choices': choices, **rest}, ensure_ascii=False)}\n\n".encode()


class Exchange(BaseHTTPRequestHandler):
    """One request. A script reads its `body`, `headers`, `session` and, for the load, its `number`, and answers."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def reply(self, status, content, kind="application/json"):
        data = content.encode() if isinstance(content, str) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def refuse(self, status, message):
        self.reply(status, {"error": {"message": message}})

    def begin(self, headers=None):
        self.send_response(200)
        for name, value in {
            "content-type": "text/event-stream",
            **self.server.extra_headers,
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()

    def write(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def end(self, tokens, prompt_tokens=None, cached=None):
        usage = {"prompt_tokens": prompt_tokens or count_tokens(self.body), "completion_tokens": tokens}
        if cached is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
        self.write(chunk({}, "length") + chunk(usage=usage) + b"data: [DONE]\n\n")
        self.write(b"")

    def answer(self, tokens=None, headers=None, gap_s=0.001, **usage):
        tokens = tokens or self.body.get("max_tokens") or self.body["max_completion_tokens"]
        self.begin(headers)
        for _ in range(tokens):
            time.sleep(gap_s)
            self.write(chunk({"content": " said"}))
        self.end(tokens, **usage)

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def _authorised(self):
        self.server.requests.append((self.path, self.headers))
        key = self.server.key
        if key and self.headers.get("authorization") != f"Bearer {key}":
            self.refuse(401, f"bad key {self.headers.get('authorization')}")
            return False
        return True

    def do_GET(self):
        path = self.path.partition("?")[0]
        if not self._authorised():
            return
        if path == "/v1/models":
            window = {"max_model_len": self.server.window} if self.server.window else {}
            self.reply(200, {"data": [{"id": name, **window} for name in self.server.models]})
        elif path in self.server.pages:
            self.reply(200, self.server.pages[path](), "text/plain")
        else:
            self.refuse(404, "no such page")

    def do_POST(self):
        server = self.server
        self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not self._authorised():
            return
        self.session = self.headers.get(server.session_header)
        with server.lock:
            server.posts.append(copy.copy(self))
            if not server.posts[1:] or "Is water wet" in str(self.body["messages"][-1]):
                server.probers.add(self.session)
            is_probe = self.session in server.probers
            if not is_probe:
                self.number = len(server.load)
                server.load.append((self.body, self.headers, self.client_address))
        try:
            check_history(self.body)
        except (AssertionError, ValueError, IndexError) as error:
            self.refuse(400, f"bad history: {error!r}")
            return
        if not self.path.startswith("/v1/chat/completions"):
            self.refuse(404, "no such route")
        elif is_probe:
            server.on_probe(self)
        else:
            server.on_call(self)


class Mock(ThreadingHTTPServer):
    """`on_call` answers the load and `on_probe` the probes. `load` has each body, headers and client address."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, on_call=Exchange.answer, on_probe=Exchange.answer, tls=None, **options):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.on_call = on_call
        self.on_probe = on_probe
        # `options` may replace any of these.
        self.key = None  # the only one accepted
        self.window = 200_000
        self.models = ["mock"]
        self.pages = {}  # by path, a function that gives the text
        self.extra_headers = {}  # on every stream
        self.session_header = "x-litellm-session-id"
        vars(self).update(options)

        self.requests = []  # the path and headers of each, of any method
        self.posts = []  # each Exchange with a body
        self.load = []
        self.probers = set()  # the session ids of probes
        self.lock = threading.Lock()
        self.stopping = threading.Event()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.socket.close()
