"""Waiting for a state, up to a deadline that only a real failure reaches."""

import asyncio
import inspect
import time


async def eventually(probe, seconds=60):
    """The first true value that the function, plain or async, gives."""
    deadline = time.monotonic() + seconds
    while True:
        value = probe()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"Still not true after {seconds} s"
        await asyncio.sleep(0.03)
