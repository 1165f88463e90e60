"""Addresses to listen on."""

import socket
from typing import NamedTuple

from loadgen.errors import BadInput


class Address(NamedTuple):
    host: str
    port: int


def listen_address(text: str, flag: str = "--listen") -> Address:
    """Read HOST:PORT, or a port alone for loopback."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise BadInput(f"{flag} takes HOST:PORT, such as 127.0.0.1:4000, not '{text}'.")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


def host_and_port(host: str, port: int) -> str:
    """As a URL has them, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def origin(host: str, port: int) -> str:
    return f"http://{host_and_port(host, port)}"


def cannot_listen(address: Address, error: OSError, flag: str = "--listen") -> BadInput:
    return BadInput(f"Cannot listen on {address.host}:{address.port}: {error.strerror}. Choose another {flag}.")


def free_address(text: str, flag: str = "--listen") -> Address:
    """An address that can be bound now, so that a mistake shows before anything is sent."""
    address = listen_address(text, flag)
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        socket.create_server(address, family=family).close()
    except OSError as error:
        raise cannot_listen(address, error, flag) from error
    return address
