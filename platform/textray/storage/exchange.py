"""Exchanging two folders in one step, which Linux and macOS can do and Python's `os` cannot."""

import ctypes
import errno
import os
from pathlib import Path

AT_FDCWD = -100  # Linux's stand-in for the working directory
EXCHANGE = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS


def exchange(first: Path, second: Path) -> None:
    """Give each folder the other's path. Raise `OSError` on a system that cannot, such as NFS."""
    libc = ctypes.CDLL(None, use_errno=True)
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), EXCHANGE)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(bytes(first), bytes(second), EXCHANGE)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(first))
