"""`hook`. A prompt waits for it, so it imports little, has a deadline, and exits 0 whatever happens."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from contextengine.hooks.channel import ask, own_proxies
from contextengine.hooks.formats import HookCall, read_call, reply

_SECONDS = 1.7  # with Python's start, under two
_MOST_SECONDS = 60
_MOST_INPUT_BYTES = 16 * 1024 * 1024
_OPTIONS = ("--client", "--role", "--config", "--data-dir")


def hook_main(words: Sequence[str]) -> None:
    """The whole process. It reads its own arguments: Typer is slow to import, and its exit 2 would block the prompt."""
    deadline = new_deadline()

    def work() -> None:
        try:
            parts = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
            options = {flag: parts.pop(parts.index(flag) + 1) for flag in _OPTIONS if flag in parts}
            event = " ".join(part for part in parts if part not in options)
            config = options.get("--config") or os.environ.get("CONTEXTENGINE_CONFIG")
            data_dir = options.get("--data-dir") or os.environ.get("CONTEXTENGINE_DATA_DIR")
            run_hook(event, options.get("--client", ""), options.get("--role"), config, data_dir, deadline)
        except Exception as error:  # noqa: BLE001 - nothing may fail the prompt
            from contextengine.core.redaction import redact

            sys.stderr.write(f"contextengine: the hook added nothing: {redact(str(error))[:300]}\n")
            sys.stderr.flush()

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(deadline - time.time())
    os._exit(0)  # a normal exit would wait for a thread that is stuck on the database


def new_deadline() -> float:
    """In seconds since 1970, so that it means the same to the proxy."""
    allowed = os.environ.get("CONTEXTENGINE_HOOK_SECONDS", "")
    return time.time() + (min(int(allowed), _MOST_SECONDS) if allowed.isdecimal() else _SECONDS)


def run_hook(
    event: str, client: str, role: str | None, config: str | Path | None, data_dir: str | Path | None, deadline: float
) -> None:
    """Reads the client's input, and prints the context to add, if there is any."""
    call = read_call(event, client, sys.stdin.buffer.read(_MOST_INPUT_BYTES))

    def add(text: str) -> None:
        if text:
            sys.stdout.write(reply(call, text) + "\n")
            sys.stdout.flush()

    if config and data_dir:
        places = Path(config).expanduser().absolute(), Path(data_dir).expanduser().absolute()
    else:
        from contextengine.config.paths import config_file, data_folder

        places = config_file(Path(config) if config else None), data_folder(Path(data_dir) if data_dir else None)
    for proxy in own_proxies(call, *places, role):
        if (text := ask(proxy, call, deadline)) is not None:
            return add(text)
    return _without_a_proxy(call, places[0] if config else None, places[1], role, deadline, add)


def _without_a_proxy(
    call: HookCall, file: Path | None, data_dir: Path, role: str | None, deadline: float, add: Callable[[str], None]
) -> None:
    """Reads memory in this process, with the settings that the client would give its proxy. No server is started."""
    import asyncio

    from contextengine.config.environment import BLAS_THREADS

    os.environ[BLAS_THREADS] = "1"
    from contextengine.config.loading import load_config
    from contextengine.config.paths import config_file
    from contextengine.core.context import Connection
    from contextengine.hooks.injector import Injector
    from contextengine.models.tokens import Estimator, Tokenizers
    from contextengine.runtime.runtime import Runtime
    from contextengine.setup.hooks import proxy_entry

    entry = proxy_entry(call.client, config_file(file), Path(call.folder))
    if entry.in_project_file:  # it may name a role, and is not followed because a stranger may have written it
        return
    os.environ.update(entry.variables)
    project = entry.flags.get("--project", "")
    overrides = {"role": role or entry.flags.get("--role"), "downloads": False}
    named = Path(project) if project and "${" not in project else None
    config = load_config(file, data_dir=data_dir, project=named, overrides=overrides)
    # The client may yet start its proxy in a role that only its command line names.
    unsure = entry.exists and config.settings.role is None

    async def answer() -> None:
        estimates = Tokenizers(downloads=False, own=Estimator())  # loading the vocabulary takes a fifth of the time
        async with Runtime(config, tokenizers=estimates).memory_only(embeds=bool(call.prompt)) as runtime:
            connection = Connection(client=call.client, local=True)
            injector = Injector(runtime, unrestricted_only=unsure)
            add(await injector.for_hook(call, connection, deadline - time.time(), routed=False))

    asyncio.run(answer())
