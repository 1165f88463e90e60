"""Starting our programs as forks of processes that have already imported their libraries.

Imports take most of a short run's CPU, and the tests make hundreds. Locust patches its process, so it has its own.
A test that passes options to `loadgen()`, or starts COMMAND itself, gets ordinary processes.
"""

import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

_PLAIN = "cli.main experiments.ab.folder experiments.sweep.experiment report.comparison.files sim.server"
_PRELOADED = {
    "plain": ["scipy.optimize", "scipy.stats", *(f"loadgen.{name}" for name in _PLAIN.split())],
    "locust": ["locust", "loadgen.drive.master", "loadgen.drive.context"],
}
_FOLDER = "LOADGEN_TEST_FORKS"


class Forked:
    """As much of Popen as we use."""

    def __init__(self, command, stdin=None, stdout=None, stderr=2, **_):
        module, *args = command[command.index("-m") + 1 :]
        self.returncode, self._link, descriptors = None, socket.socket(socket.AF_UNIX), [0, stdout, stderr]
        self._link.connect(os.path.join(os.environ[_FOLDER], "locust" if ".drive." in module else "plain"))
        if stdin == subprocess.PIPE:
            (descriptors[0], writing), (reading, descriptors[1]) = os.pipe(), os.pipe()
            self.stdin, self.stdout = open(writing, "wb"), open(reading, "rb")  # noqa: SIM115
        socket.send_fds(self._link, [json.dumps([module, args, dict(os.environ), os.getcwd()]).encode()], descriptors)
        for descriptor in descriptors[:2] if stdin == subprocess.PIPE else ():
            os.close(descriptor)
        self.pid = int(self._link.recv(12))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._link], [], [], timeout)[0]:
            self.returncode = int(self._link.recv(12))
            self._link.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("loadgen", timeout)
        return self.returncode

    def kill(self):
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)


def _fork_children():
    from loadgen.process import children

    children.subprocess = SimpleNamespace(Popen=Forked, PIPE=subprocess.PIPE, TimeoutExpired=subprocess.TimeoutExpired)


def forked(command, timeout):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = Forked(command, stdout=out.fileno(), stderr=errors.fileno())
        try:
            process.wait(timeout)
        except BaseException:
            process.kill()
            raise
        out.seek(0), errors.seek(0)
        return subprocess.CompletedProcess(command, process.returncode, out.read(), errors.read())


@contextmanager
def forking():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ[_FOLDER] = folder
        for name in _PRELOADED:
            with socket.create_server(os.path.join(folder, name), family=socket.AF_UNIX) as listener:
                command = [sys.executable, "-P", __file__, name, str(listener.fileno())]
                stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]))
        _fork_children()
        yield


def _become(request, descriptors):
    module, args, environment, folder = json.loads(request)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["loadgen", *args]
    if module == "loadgen":
        _fork_children()
    try:
        importlib.import_module("loadgen.cli.main" if module == "loadgen" else module).main()
    except SystemExit as ending:
        return ending.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _serve(name, number):
    """Until its input closes. Each program has a parent of its own, which reports its exit status."""
    listener, plain_socket, receive = socket.socket(fileno=int(number)), socket.socket, socket.recv_fds
    wait, fork, waitpid, handle = select.select, os.fork, os.waitpid, signal.signal  # before Locust patches them
    for module in _PRELOADED[name]:
        importlib.import_module(module)
    handle(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in wait([0, listener], [], [])[0]:
        with plain_socket(fileno=listener._accept()[0]) as link:
            if fork():
                continue
            handle(signal.SIGCHLD, signal.SIG_DFL)
            request, descriptors, _, _ = receive(link, 1 << 20, 3)
            if not (pid := fork()):
                if name == "locust":
                    sys.modules["gevent"].reinit()
                status = _become(request, descriptors)
                sys.stdout.flush()
                os._exit(status)
            list(map(os.close, descriptors))
            with suppress(OSError):
                link.sendall(b"%12d" % pid)
                link.sendall(b"%12d" % os.waitstatus_to_exitcode(waitpid(pid, 0)[1]))
            os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
