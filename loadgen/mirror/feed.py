"""What the proxy tells the recorder, over a socket pair. The proxy never waits on it."""

import asyncio
import marshal
import struct
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

_LENGTH = struct.Struct("<I")


class Feed:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._transport = writer.transport
        self._writer = writer  # a writer that is collected closes its socket
        self.open = True

    def queued_bytes(self) -> int:
        """What the recorder has not read yet."""
        return self._transport.get_write_buffer_size()

    def tell(self, *message: Any) -> None:
        if self.open and not self._transport.is_closing():
            data = marshal.dumps(message)
            self._transport.writelines([_LENGTH.pack(len(data)), data])

    def close(self) -> None:
        self.open = False
        self._transport.close()


async def messages(reader: asyncio.StreamReader) -> AsyncIterator[tuple[Any, ...]]:
    """Until the proxy closes its end, or dies."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
            yield marshal.loads(await reader.readexactly(length))
