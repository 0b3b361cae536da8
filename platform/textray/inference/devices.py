"""Choosing a device, and setting a worker's process up to compute."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, get_args

import numpy as np
import torch
import torch.distributed as dist

from textray.errors import require
from textray.jobs import Device

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
LARGEST_REUSED = 2**25 - 2**16  # in bytes; a larger block teaches glibc nothing
NO_MEMORY = "The GPU has no memory left for even one text. Free it, or use --device cpu."


def choose(device: Device) -> torch.device:
    """Return the torch device for the user's choice, or say why no GPU can be used."""
    require(device in get_args(Device), f"device must be auto, cpu or gpu, not {device!r}.")
    if device == "cpu":
        return torch.device("cpu")
    count, obstacle = usable_gpus()
    obstacle = obstacle or "PyTorch sees no GPU here."
    require(count or device == "auto", f"{obstacle} Use --device cpu.")
    return torch.device("cuda" if count else "cpu")


def usable_gpus() -> tuple[int, str | None]:
    """Count the GPUs, from the first, that PyTorch can run on, and say why not the next."""
    present = torch.cuda.device_count()
    if present and not torch.cuda.is_available():
        cuda = torch.version.cuda
        return 0, f"No GPU can be used: the driver does not run PyTorch's CUDA {cuda}."
    for card in range(present):
        if torch.version.cuda and not _has_kernels_for(*torch.cuda.get_device_capability(card)):
            name = torch.cuda.get_device_name(card)
            return card, f"The {name} cannot be used: this PyTorch has no kernels for it."
    return present, None


def rank_and_workers() -> tuple[int, int]:
    """Return this training worker's rank and the number of workers. Alone, that is (0, 1)."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def gather[T](mine: T) -> list[T]:
    """Return every training worker's value, by rank. All must call it."""
    everyone = [mine] * rank_and_workers()[1]
    if len(everyone) > 1:
        dist.all_gather_object(everyone, mine)
    return everyone


def add_up(mine: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return the sum of every training worker's tensor. All must call it, and may lose theirs."""
    if rank_and_workers()[1] == 1:
        return mine
    total = mine.to(device)
    dist.all_reduce(total)
    return total.cpu()


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16 itself."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    with suppress(AttributeError):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    with suppress(AttributeError, TypeError):  # an older torch has only this private function
        return torch.cpu._is_avx512_bf16_supported()
    return False  # which is slower on some CPUs, and right on all


def all_have_bf16(device: torch.device) -> bool:
    """Whether every training worker's device has bf16. All must call it."""
    return all(gather(has_bf16(device)))


def half(device: torch.device) -> torch.dtype:
    """Return the 16-bit type to score in."""
    return torch.bfloat16 if device.type == "cpu" or has_bf16(device) else torch.float16


def mixed_precision(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type to train in, if any.

    It must be the same on all workers: fp16 scales the loss, and so the gradients that they sum.
    """
    if device.type != "cuda":
        return None
    return torch.bfloat16 if all_have_bf16(device) else torch.float16


def autocast(device: torch.device, half: torch.dtype | None) -> AbstractContextManager[object]:
    """Compute in `half`, if given. On a GPU no cast is cached, as a graph would not redo it."""
    if half is None:
        return nullcontext()
    return torch.autocast(device.type, half, cache_enabled=device.type == "cpu")


@contextmanager
def full_float32() -> Iterator[None]:
    """Keep float32 from being rounded to TF32 or bf16, whatever the caller has allowed."""
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    switches: list[Any] = [torch.backends.cuda.matmul]
    switches += [getattr(cudnn, name) for name in ("conv", "rnn")]
    switches += [getattr(mkldnn, name) for name in ("conv", "rnn", "matmul")]
    with ExitStack() as undo:
        for switch in switches:
            before = switch.fp32_precision
            if before not in ("ieee", "none"):
                undo.callback(setattr, switch, "fp32_precision", before)
                switch.fp32_precision = "ieee"
        yield


@contextmanager
def threads(most: int) -> Iterator[None]:
    """Limit torch's threads for a while, in a process that is not textray's alone."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, most))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def expect_large_blocks() -> None:
    """Make glibc reuse large blocks of memory, by freeing one.

    It reuses freed memory only in blocks up to the largest that it has seen freed. Short of
    `dedicate_process`, this spares a batch most of its page faults.
    """
    np.empty(LARGEST_REUSED, np.uint8)


def dedicate_process(threads: int) -> None:
    """Set up a process that does nothing but run a network.

    glibc hands large freed blocks back to the kernel, so every batch would fault its activations
    in again, page by page. Here it keeps them.
    """
    torch.set_flush_denormal(True)  # a dead unit's momentum decays into these slow numbers
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_MMAP_THRESHOLD, 2**28)


def _has_kernels_for(major: int, minor: int) -> bool:
    """Whether this PyTorch can run on a card of this compute capability.

    Machine code runs on later cards of its generation, and PTX (`compute`) on any later card.
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in built
    )
