"""Choosing a device, and setting a worker's process up to compute."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

import numpy as np
import torch
import torch.distributed as dist

from textray.errors import require
from textray.settings import Device

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
LARGEST_REUSED = 2**25 - 2**16  # in bytes; a larger block teaches glibc nothing
NO_MEMORY = "The GPU has no memory left for even one text. Free it, or use --device cpu."


def choose(device: Device) -> torch.device:
    require(device in get_args(Device), f"device must be auto, cpu or gpu, not {device!r}.")
    has_gpu = device != "cpu" and torch.cuda.is_available()
    require(has_gpu or device != "gpu", "PyTorch sees no GPU here. Use --device cpu.")
    return torch.device("cuda" if has_gpu else "cpu")


def rank_and_workers() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16 itself."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def half(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if device.type == "cpu" or has_bf16(device) else torch.float16


def mixed_precision(device: torch.device) -> torch.dtype | None:
    """For training."""
    return half(device) if device.type == "cuda" else None


@contextmanager
def threads(most: int) -> Iterator[None]:
    """For a while, in a process that is not textray's alone."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, most))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def expect_large_blocks() -> None:
    """glibc reuses freed memory only in blocks up to the largest that it has seen freed.

    Short of `dedicate_process`, this spares a batch most of its page faults.
    """
    np.empty(LARGEST_REUSED, np.uint8)


def dedicate_process(threads: int) -> None:
    """For a process that does nothing but run a network.

    glibc hands large freed blocks back to the kernel, so every batch would fault its activations
    in again, page by page. Here it keeps them.
    """
    torch.set_flush_denormal(True)  # a dead unit's momentum decays into these slow numbers
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_MMAP_THRESHOLD, 2**28)
