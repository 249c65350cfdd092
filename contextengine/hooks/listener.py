"""The proxy's end of the channel to its client's hooks. Only the same user can reach it."""

import asyncio
import json
import logging
import os
import secrets
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from contextengine.config.clients import registered_profile
from contextengine.config.model import Config
from contextengine.core.background import Background
from contextengine.core.errors import ContextEngineError
from contextengine.core.files import write_private
from contextengine.core.payloads import encode
from contextengine.hooks.channel import ProxyAddress, addresses_folder, client_process, connect, listed_proxies
from contextengine.hooks.formats import HookCall

log = logging.getLogger(__name__)

Answer = Callable[[HookCall, float], Awaitable[str | None]]
"""From a call and the seconds that it may take, to the text to add. None leaves the work to the hook."""

_LONGEST_SOCKET_PATH = 100  # bytes; macOS takes 104
_REQUEST_BYTES = 1 << 18
_TIME_TO_REPLY = 0.1


@asynccontextmanager
async def listening_for_hooks(config: Config, answer: Answer) -> AsyncIterator[None]:
    """A proxy that cannot listen still serves its client, whose hooks then read the database themselves."""
    async with AsyncExitStack() as lifetimes:
        requests = Background()
        lifetimes.push_async_callback(requests.close)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            requests.spawn(_serve(reader, writer, answer))

        file = addresses_folder(config.data_dir) / f"{secrets.token_hex(4)}.json"
        try:
            address = await asyncio.to_thread(_new_address, config, file)
            lifetimes.push_async_callback(asyncio.to_thread, _remove, file, address)
            lifetimes.callback(await _listen(address, accept))
            await asyncio.to_thread(_announce, config, file, address)
        except OSError as error:
            log.warning("Hooks cannot reach this proxy, so they will be slower and offer no tools: %s", error)
        yield


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, answer: Answer) -> None:
    try:
        deadline, *fields = json.loads(await reader.readline())
        call, seconds = HookCall(*fields), deadline - time.time() - _TIME_TO_REPLY
        text: str | None = ""
        try:
            async with asyncio.timeout(seconds):
                text = await answer(call, seconds)
        except (TimeoutError, ContextEngineError) as error:
            log.warning("A hook got no context: %s", str(error) or "its time ran out")
        writer.write(encode(text) + b"\n")
        await writer.drain()
    except (OSError, ValueError, TypeError):  # it has left, or is another proxy that checks whether this one lives
        pass
    finally:
        writer.close()


async def _listen(
    address: str, accept: Callable[[asyncio.StreamReader, asyncio.StreamWriter], None]
) -> Callable[[], None]:
    """Returns the function that stops listening."""
    loop = asyncio.get_running_loop()

    def protocol() -> asyncio.StreamReaderProtocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(_REQUEST_BYTES), accept)

    if sys.platform == "win32":  # by a pipe's default permissions, only its owner may write to it
        [pipe] = await loop.start_serving_pipe(protocol, address)
        return pipe.close
    import socket

    def bound() -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address)
        Path(address).chmod(0o600)
        return listener

    return (await loop.create_unix_server(protocol, sock=await asyncio.to_thread(bound))).close


def _new_address(config: Config, file: Path) -> str:
    """It also clears away what killed proxies have left."""
    for folder in reversed([file.parent, *file.parents[1:3]]):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other, proxy in listed_proxies(config.data_dir).items():
        try:
            connect(proxy.address).close()
        except (ConnectionRefusedError, FileNotFoundError):
            _remove(other, proxy.address)
        except OSError:  # it is only busy
            continue
    if sys.platform == "win32":
        return rf"\\.\pipe\contextengine-{secrets.token_hex(16)}"
    address = file.with_suffix(".sock")
    if len(os.fsencode(address)) > _LONGEST_SOCKET_PATH:
        address = Path(tempfile.mkdtemp(prefix="ce-"), "s")
    return str(address)


def _announce(config: Config, file: Path, address: str) -> None:
    settings, client = config.settings, registered_profile().name
    places = os.path.realpath("."), os.path.realpath(config.project) if config.project else ""
    source = os.path.realpath(config.file or "")
    own = ProxyAddress(address, source, client, settings.role, settings.workspace, client_process(), *places)
    write_private(file, encode(own))


def _remove(file: Path, address: str) -> None:
    with suppress(OSError):
        file.unlink(missing_ok=True)
        if sys.platform != "win32":
            Path(address).unlink(missing_ok=True)
            if Path(address).parent != file.parent:
                Path(address).parent.rmdir()
