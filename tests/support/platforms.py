"""Which platform the tests run on, and marks for what one of them lacks."""

import ctypes
import sys

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")


def posix_only(reason):
    return pytest.mark.skipif(WINDOWS, reason=reason)


def is_private(file):
    """Windows has no modes: there a file takes its folder's access list."""
    return WINDOWS or file.stat().st_mode & 0o777 == 0o600
