"""`ce_script`: Python in a sandbox process of its own, whose only ways out are `call` and `result`."""

import asyncio
import math
import os
import re
import signal
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, time
from typing import Any

from pydantic import AliasChoices, Field, field_validator

from contextengine.calls.builtin import Arguments
from contextengine.calls.results.budget import Results
from contextengine.core.errors import CallRefused, ConfigError, ContextEngineError
from contextengine.core.optional import MONTY
from contextengine.core.payloads import MAX_NESTING, Json, compact, well_formed, well_formed_json
from contextengine.core.tools import text_result
from contextengine.packing.forms import clip
from contextengine.planning import reports
from contextengine.planning.inner import CallFailed, InnerCalls
from contextengine.planning.references import as_text

MAX_OUTPUT = 4_000_000
"""In characters: of all that is printed, of the last expression, and of one call's arguments."""
DESCRIPTION = (
    "Run a Python script that calls tools, to loop over, filter, count or combine many or large results in one turn "
    'without reading them. `await call("server__tool", {...})` gives the structured content, or else the text, and '
    "raises on a tool error; asyncio.gather runs calls side by side. `await result(id)` gives a shortened result "
    "whole, parsed if it is data. Only what it prints and its last expression come back. Sandboxed: "
    "json, re, math, datetime and collections, but no files or network. ce_read can run it if it only reads."
)
DESCRIPTION_WHEN_OFF = "Off in this installation. Use ce_pipeline."
MAX_SANDBOXES = 8
_MAX_MEMORY = 128 * 1024 * 1024
_FENCED = re.compile(r"\s*```\w*[ \t]*\r?\n(.*)```\s*", re.DOTALL)
_CALLS_LISTED = 20


def from_sandbox(value: Any) -> Any:
    """A sandbox's value as plain JSON. The size is counted on the way, since shared lists expand when written."""
    room = MAX_OUTPUT
    shared: dict[tuple[int, int], tuple[Any, Any, int]] = {}

    def plain(item: Any, depth: int) -> Any:
        """A container that was met before is counted again, but not walked again."""
        nonlocal room
        if not isinstance(item, dict | list | tuple):
            return converted(item, depth)
        key = (id(item), depth)
        if key in shared and shared[key][2] <= room:
            room -= shared[key][2]
        else:
            before = room
            shared[key] = item, converted(item, depth), before - room  # the item is kept, so that its id stays its own
        return shared[key][1]

    def converted(item: Any, depth: int) -> Any:
        nonlocal room
        room -= 2
        if isinstance(item, str | bytes):
            room -= len(item)
        elif type(item) is int:
            room -= item.bit_length() // 3  # about its number of digits
        if room < 0 or depth > MAX_NESTING:
            raise ValueError(f"A value passes the output limit of {MAX_OUTPUT:,} characters or {MAX_NESTING} levels.")
        if isinstance(item, str) and item.startswith("<coroutine external_future("):
            raise ValueError("A call lacks its `await`. Write `await call(...)`.")
        if isinstance(item, dict):
            return {str(plain(key, depth + 1)): plain(part, depth + 1) for key, part in item.items()}
        if isinstance(item, list | tuple | set | frozenset):
            return [plain(part, depth + 1) for part in item]
        if isinstance(attributes := getattr(item, "attributes", None), dict):  # an instance of the script's own class
            return plain(attributes, depth + 1)
        if isinstance(item, int):
            str(item)  # raises ValueError past Python's limit on digits, as encoding it later would
        if item is None or isinstance(item, str | int) or (isinstance(item, float) and math.isfinite(item)):
            return item
        return item.isoformat() if isinstance(item, date | time) else str(item)

    return plain(value, 0)


class ScriptArguments(Arguments):
    code: str = Field(min_length=1, max_length=1_000_000, validation_alias=AliasChoices("code", "script", "source"))
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False, description="Seconds")

    @field_validator("code")
    @classmethod
    def _unfenced(cls, code: str) -> str:
        fenced = _FENCED.fullmatch(code)
        return textwrap.dedent(well_formed(fenced[1] if fenced else code).removeprefix("\ufeff"))


@dataclass
class MadeCall:
    tool: str
    arguments: str
    """The start of their JSON."""
    status: str = "cut off, and may have had an effect"


@dataclass
class ScriptRun:
    """What a script did: its value, what it printed, and the calls that it made."""

    value: Any = None
    """The last expression, as JSON would hold it."""
    printed: str = ""
    error: str | None = None
    calls: list[MadeCall] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.error is None


class Script:
    """One run of a script in its sandbox."""

    def __init__(self, calls: InnerCalls, results: Results, sandboxes: asyncio.Semaphore, seconds: float) -> None:
        self._calls = calls
        self._results = results
        self._sandboxes = sandboxes
        self._seconds = seconds
        self._run = ScriptRun()
        self._printed: list[str] = []
        self._room = MAX_OUTPUT
        self._tasks: set[asyncio.Task[Any]] = set()
        self._timeout: asyncio.Timeout | None = None

    async def run(self, code: str) -> ScriptRun:
        if self._calls.depth > 1 and self._sandboxes.locked():  # waiting could deadlock on its own caller
            raise CallRefused(f"At most {MAX_SANDBOXES} scripts run at once. Call the tools from one script.")
        run = self._run
        if notice := await asyncio.to_thread(MONTY.notice):
            raise ConfigError(notice)
        try:
            # The sandbox's own clock stands still during calls and sleeps.
            async with asyncio.timeout(self._seconds) as self._timeout, self._sandboxes:
                await self._evaluate(code)
                while self._tasks:  # a call that was sent is seen to its end, so that the answer can say how it went
                    await asyncio.wait(self._tasks)
        except TimeoutError:
            run.error = run.error or f"It was stopped at its time limit of {self._seconds:g} s (timeout)."
        finally:
            self._timeout = None
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        run.printed = "".join(self._printed)
        return run

    async def _evaluate(self, code: str) -> None:
        import pydantic_monty as monty

        limits = monty.ResourceLimits(
            max_memory=_MAX_MEMORY,
            max_feed_duration_secs=self._seconds + 1,  # for a sandbox whose proxy was killed
            max_suspensions=10_000 + 10 * self._calls.limit,
        )
        try:
            async with (
                monty.AsyncMonty(min_processes=0, max_processes=1, max_checkouts_per_worker=1) as pool,
                pool.checkout(script_name="script", limits=limits, os_policy={"sleep_system_max": math.inf}) as session,
            ):
                with _killed_if_cancelled(session.worker_pid):
                    lookup = {"call": self._call, "result": self._result}
                    value = await session.feed_run(code, external_lookup=lookup, print_callback=self._print)
            self._run.value = await asyncio.to_thread(from_sandbox, value)
        except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
            cause = clip(error.display("type-msg"), 2 * reports.ERROR_CHARACTERS)
            places = [f"line {at.line} (`{clip(at.source_line or '', 120)}`)" for at in error.traceback()[::-1][:2]]
            self._fail(f"At {', from '.join(dict.fromkeys(places))}: {cause}" if places else cause)
        except (monty.MontyError, ValueError) as error:
            self._fail(clip(str(error), reports.ERROR_CHARACTERS))
        except OSError as error:
            raise ConfigError(f"The sandbox cannot start ({error}). Reinstall pydantic-monty.") from error

    async def _call(self, name: Any = None, arguments: Any = None, /, **more: Any) -> Any:
        if name is None:  # otherwise `name=` is one of the tool's own arguments
            name = more.pop("name", None)
        try:
            self._calls.reserve()
        except CallFailed as failure:
            self._stop(str(failure))
        if self._run.error:
            raise RuntimeError(self._run.error)
        # A task of our own, since the sandbox neither waits for nor ends the calls that it leaves behind.
        task = asyncio.create_task(self._make(name, arguments, more))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        value = await asyncio.shield(task)
        if isinstance(value, Exception):
            raise value
        return value

    async def _result(self, id: Any = None) -> Any:
        if not isinstance(id, str):
            raise TypeError('result takes the id of a shortened result, as in result("r5c1e07a9d2")')
        try:
            _, document = await self._results.named(id[:200], self._calls.context.scope)
            self._calls.take_in(len(document.text))
        except (ContextEngineError, CallFailed) as error:
            raise RuntimeError(str(error)) from None
        return await self._results.work_on(len(document.text), lambda: well_formed_json(document.whole()))

    async def _make(self, name: Any, arguments: Any, more: Json) -> Any:
        if not isinstance(name, str):
            return TypeError('call takes a tool\'s name and its arguments, as in call("server__tool", {"a": 1})')
        if more.keys() == {"arguments"} and arguments is None:
            arguments = more["arguments"]
        elif more and isinstance(arguments, dict | None):
            arguments = {**(arguments or {}), **more}
        async with self._calls.slots:
            try:
                arguments, preview = await asyncio.to_thread(_arguments_and_preview, arguments)
            except ValueError as error:
                return error
            if self._run.error:
                return RuntimeError(self._run.error)
            self._run.calls.append(made := MadeCall(clip(name, 100), preview))
            try:
                value = await self._calls.make(name, arguments)
            except CallFailed as failure:
                made.status = "failed, but may have had an effect" if failure.unsure else "failed"
                return RuntimeError(well_formed(f"{made.tool} failed: {failure}"))
            finally:
                self._calls.progress.advance(made.tool)
            made.status = "ok"
            return await asyncio.to_thread(well_formed_json, value)

    def _print(self, _stream: str, text: str) -> None:
        self._printed.append(text[: max(self._room, 0)])
        self._room -= len(text)
        if self._room < 0:
            self._stop(f"It was stopped at the output limit of {MAX_OUTPUT:,} characters. Print less.")
            raise RuntimeError(self._run.error)

    def _fail(self, cause: str) -> None:
        self._run.error = self._run.error or cause

    def _stop(self, cause: str) -> None:
        """Ends the script through its timeout, since a script can catch whatever is raised inside it."""
        self._fail(cause)
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)


@contextmanager
def _killed_if_cancelled(pid: int | None) -> Iterator[None]:
    """Kills the worker on cancellation, since the pool sometimes lets a busy one run on."""
    try:
        yield
    except asyncio.CancelledError:
        if pid:
            with suppress(OSError):
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        raise


def _arguments_and_preview(arguments: Any) -> tuple[Any, str]:
    plain = from_sandbox(arguments)
    return plain, clip(compact(plain or {}), 100)


async def script_result(run: ScriptRun, calls: InnerCalls, results: Results) -> Json:
    value = [] if run.value is None else [await asyncio.to_thread(as_text, run.value)]
    body = "\n".join(filter(None, [run.printed.removesuffix("\n"), *value]))
    about = [{"tool": call.tool, "status": call.status} for call in run.calls]
    if run.ok:
        result = text_result(body or "It printed nothing, and its last line has no value.", calls=about)
        result["content"] += [{"type": "text", "text": note} for note in calls.notes()]
        return result
    lines = [f"The script failed. {run.error}", *await _already_run(run.calls, calls, results), *calls.notes()]
    head = "\n".join([*lines, *(["It printed:"] if body else [])])
    return {**await reports.answer(results, calls.context.scope, head, body, calls=about), "isError": True}


async def _already_run(made: list[MadeCall], calls: InnerCalls, results: Results) -> list[str]:
    if not made:
        return ["No tool was called."]
    lines = [f"{number}. {call.tool} {call.arguments}: {call.status}" for number, call in enumerate(made, 1)]
    if len(made) > _CALLS_LISTED:
        id = await reports.kept(results, "\n".join(lines), calls.context.scope)
        totals = Counter((call.tool, call.status) for call in made).most_common(_CALLS_LISTED)
        lines = [*(f"{times} of {tool}: {status}" for (tool, status), times in totals), f"The last: {lines[-1]}"]
        lines += [f"Each is listed under ce_result id {id}."] if id else []
    return ["These calls had already run; do not repeat the writes:", *lines]
