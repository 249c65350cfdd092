"""Giving memory back after a burst of work."""

import ctypes
import sys


def release_freed_memory() -> None:
    """glibc keeps what threads have freed, tens of megabytes after indexing, until it is asked for it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
