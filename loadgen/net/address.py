"""Addresses to listen on."""

import socket

from loadgen.errors import BadInput


def listen_address(text: str, flag: str = "--listen") -> tuple[str, int]:
    """Read HOST:PORT, or a port alone for loopback."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise BadInput(f"{flag} takes HOST:PORT, such as 127.0.0.1:4000, not '{text}'.")
    return host.strip("[]") or "127.0.0.1", int(port)


def origin(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def free_address(text: str, flag: str = "--listen") -> tuple[str, int]:
    """An address that can be bound now, so that a mistake shows before anything is sent."""
    host, port = listen_address(text, flag)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise BadInput(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another {flag}.") from error
    return host, port
