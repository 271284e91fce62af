"""Tuning of glibc's allocator, whose defaults neither reuse nor release large blocks efficiently."""

import ctypes
import platform

import torch


def raise_mmap_threshold() -> None:
    """Allocate and free one large block, which raises glibc's dynamic mmap threshold to its size.

    Smaller blocks are then reused from the heap, so their pages are not faulted in again at every step.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


def trim_heap() -> None:
    """Release free heap memory to the operating system.

    A freed aligned block is slightly too small for the next aligned block of the same size, so the heap fragments.
    """
    if not torch.compiler.is_compiling() and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
