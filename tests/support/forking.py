"""Starting our programs as forks of processes that have already imported their libraries.

Imports take most of a short run's CPU, and the tests make hundreds. Locust patches its process, so it has its own.
A test that passes options to `loadgen()`, or starts COMMAND itself, gets ordinary processes.
"""

import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

# A package stands for all its modules.
_PRELOADED = {
    "plain": [
        "scipy.optimize",
        "scipy.stats",
        "loadgen.analysis",
        "loadgen.cli",
        "loadgen.experiments",
        "loadgen.report",
        "loadgen.sim",
        "loadgen.telemetry.sampler",
        "loadgen.traces",
    ],
    "locust": ["locust", "loadgen.drive.master", "loadgen.drive.context"],
}
_FOLDER = "LOADGEN_TEST_FORKS"


class Forked:
    """As much of Popen as we use."""

    def __init__(self, command, stdin=None, stdout=None, stderr=2, **_):
        module, *args = command[command.index("-m") + 1 :]
        self.returncode = None
        self._link = socket.socket(socket.AF_UNIX)
        self._link.connect(os.path.join(os.environ[_FOLDER], "locust" if ".drive." in module else "plain"))
        request = [json.dumps([module, args, dict(os.environ), os.getcwd()]).encode()]
        if stdin == subprocess.PIPE:
            its_input, our_output = os.pipe()
            our_input, its_output = os.pipe()
            self.stdin = open(our_output, "wb")  # noqa: SIM115
            self.stdout = open(our_input, "rb")  # noqa: SIM115
            socket.send_fds(self._link, request, [its_input, its_output, stderr])
            os.close(its_input)
            os.close(its_output)
        else:
            socket.send_fds(self._link, request, [0, stdout, stderr])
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
        out.seek(0)
        errors.seek(0)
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


def _preload(name):
    module = importlib.import_module(name)
    if name.startswith("loadgen.") and hasattr(module, "__path__"):
        for submodule in pkgutil.walk_packages(module.__path__, f"{name}."):
            importlib.import_module(submodule.name)


def _serve(name, number):
    """Until its input closes. Each program has a parent of its own, which reports its exit status."""
    listener = socket.socket(fileno=int(number))
    # Taken before Locust patches them
    plain_socket = socket.socket
    receive = socket.recv_fds
    wait = select.select
    fork = os.fork
    waitpid = os.waitpid
    handle = signal.signal
    for module in _PRELOADED[name]:
        _preload(module)
    gc.freeze()  # or each fork's collections would copy all that was imported
    handle(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in wait([0, listener], [], [])[0]:
        with plain_socket(fileno=listener._accept()[0]) as link:
            if fork():
                continue
            handle(signal.SIGCHLD, signal.SIG_DFL)
            request, descriptors, _, _ = receive(link, 1 << 20, 3)
            pid = fork()
            if not pid:
                if name == "locust":
                    sys.modules["gevent"].reinit()
                status = _become(request, descriptors)
                sys.stdout.flush()
                os._exit(status)
            for descriptor in descriptors:
                os.close(descriptor)
            with suppress(OSError):
                link.sendall(b"%12d" % pid)
                link.sendall(b"%12d" % os.waitstatus_to_exitcode(waitpid(pid, 0)[1]))
            os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
