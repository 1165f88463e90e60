"""An address that refuses connections."""

import socket

import pytest


@pytest.fixture
def closed_address():
    """HOST:PORT of a socket that is bound but does not listen, so that no other program can take the port."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"
