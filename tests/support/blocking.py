"""Finds the calls with which the product blocks an event loop: file and socket I/O, SQLite, sleeps and lock waits.

`blockbuster` knows and intercepts those calls. They are recorded here and not raised, because the product would catch
the exception and log it. Nothing is timed, so long computations go unnoticed, and so does a separate process.
"""

import inspect
import logging
import os
from contextlib import contextmanager
from pathlib import Path

import contextengine
from tests.support.platforms import WINDOWS

_PRODUCT = f"{Path(contextengine.__file__).parent}{os.sep}"
_COMMANDS = f"{_PRODUCT}cli{os.sep}"
_TESTS = f"{Path(__file__).parents[1]}{os.sep}"
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

ALLOWED = {
    # On a request's path.
    "credentials.Credentials.last_login",  # one `stat` before each request to a remote server
    "projects.project_at",  # a `stat` for each folder above a project: at the start, and once for its entity
    "tools._roots",  # resolves the folders that ce_pack_repo may read
    "scripts.Script._evaluate",  # the sandbox's package looks for its program
    "sqlite._identity",  # two `stat`s around each transaction, to notice a file that is gone
    "snapshot.read_snapshot",  # one small file, before there is anything else to do
    # When a server or a database connection starts or ends, which a request may wait for.
    "process._ReaperProcess.__init__",  # `Popen` waits for the child's `exec`
    "windows._program",  # searches PATH for a Windows command
    "reaper.groups_below",  # reads /proc to find a server's descendants
    "server.PostgresServer._session",  # asyncpg looks for its password file and certificates
    # When the engine starts.
    "migrations.migrate",  # lists the revisions
    "migrations._upgrade",  # alembic reads them
    "tokens.vocabulary_on_disk",  # one `stat`
    # In the background.
    "reloading._stamp",  # one `stat` of the config file, twice a second
    "snapshot.write_snapshot",  # one small file, when the list of tools changes
    # Only in a command, but tests call them directly.
    "copying.all_tables",  # `memory migrate` lists the store's modules
    "login._prompt_for_login",  # `login` loads certificates
}
"""The product's functions that may block, with all that they call, each after the last part of its module's name."""

found = []
"""A line for each blocking call since the list was last cleared."""


@contextmanager
def watching():
    if WINDOWS:  # there `blockbuster` cannot tell a pipe that blocks from one that does not
        yield
        return
    from blockbuster import BlockBuster

    buster = BlockBuster()
    del buster.functions["os.path.abspath"], buster.functions["os.getcwd"]  # neither touches a disk
    for function in buster.functions.values():
        function.can_block_predicate = _recording(function)
    buster.activate()
    try:
        yield
    finally:
        buster.deactivate()


def _recording(function):
    is_harmless = function.can_block_predicate

    def record(*arguments, **options):
        if not is_harmless(*arguments, **options) and (frames := _blamed(function)):
            places = (
                f"{f.f_code.co_filename.removeprefix(_PRODUCT)}:{f.f_lineno} {f.f_code.co_qualname}" for f in frames
            )
            found.append(f"{function.full_name} in {' < '.join(places)}")
        return True

    return record


def _blamed(function):
    """The product's frames that led to the call, innermost first. None where the product is not at fault."""
    stack, frame = [], inspect.currentframe()
    while frame:
        if frame.f_code.co_filename != __file__:
            stack.append(frame)
        frame = frame.f_back

    commands = {frame.f_code.co_name for frame in stack if frame.f_code.co_filename.startswith(_COMMANDS)}
    if commands and "serve" not in commands:  # such a command has one job, so nobody else waits for its loop
        return None

    frames = []
    for frame in stack:
        code = frame.f_code
        if code.co_qualname == "Handle._run":  # the loop itself
            break
        if code.co_filename.startswith(_TESTS):  # a test may block, and may call the synchronous API
            return frames if any(frame.f_code.co_flags & _ASYNC for frame in frames) else None
        if _is_exempt(frame, function):
            return None
        if code.co_filename.startswith(_PRODUCT):
            frames.append(frame)
    return frames


def _is_exempt(frame, function):
    code = frame.f_code
    # An import happens once, and a finalizer whenever the collector runs, so either would fail a test by chance.
    if code.co_qualname in ("_find_and_load", "finalize.__call__") or code.co_name == "__del__":
        return True
    if code is logging.Handler.handle.__code__:  # it is the tests that send the log to a file
        return True
    if code.co_filename.startswith(_PRODUCT):
        module = frame.f_globals["__name__"].rpartition(".")[2]
        return f"{module}.{code.co_qualname}" in ALLOWED
    file = code.co_filename.replace(os.sep, "/")
    return any(file.endswith(ending) and code.co_name in names for ending, names in function.can_block_functions)
