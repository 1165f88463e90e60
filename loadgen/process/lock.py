"""A lock on an experiment's folder. The kernel holds it, so it ends with its process, however that ends."""

import fcntl
import os
from pathlib import Path


class FolderBusy(Exception):
    """Another process holds the lock."""


class FolderLock:
    def __init__(self, folder: Path) -> None:
        """Take the lock without waiting. It is on the folder itself, and leaves no file behind."""
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            raise FolderBusy from None
        except OSError:
            pass  # a file system without locks can still hold results

    def release(self) -> None:
        os.close(self._descriptor)
