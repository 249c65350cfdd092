"""The protocol's two pipes are the proxy's alone."""

import subprocess
import sys

BUSY_WHILE_READING = """
import asyncio, subprocess, sys
from contextengine.server.stdio import standard_streams

async def main():
    fed, ended = asyncio.Event(), asyncio.Event()
    async with standard_streams(lambda _: fed.set(), ended.set) as write:
        await fed.wait()
        import numpy, onnxruntime
        subprocess.run([sys.executable, "-c", "import sys; print('child read', repr(sys.stdin.read()))"], timeout=60)
        print("library read", repr(sys.stdin.read()), flush=True)
        write(b"done\\n")
        await ended.wait()

asyncio.run(main())
"""


def test_libraries_and_children_neither_wait_for_the_clients_input_nor_write_to_it(home):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", BUSY_WHILE_READING], env=home.environment, **pipes) as process:
        process.stdin.write(b"one line, and then silence\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"done\n"
        rest, errors = process.communicate()
    assert (rest, errors.splitlines()[-2:]) == (b"", [b"child read ''", b"library read ''"])


def test_the_proxy_ends_quietly_when_its_client_stops_reading(home):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(home.command("serve"), env=home.environment, **pipes) as proxy:
        proxy.stdout.close()
        proxy.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        proxy.stdin.flush()
        assert proxy.wait(90) == 0
        assert b"Traceback" not in proxy.stderr.read()
