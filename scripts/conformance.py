"""Runs the official MCP conformance suite against the proxy, with the fixture server behind it."""

import argparse
import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SUITE = ROOT / "tests/node/node_modules/@modelcontextprotocol/conformance"
FIXTURE = ["-m", "tests.servers.conformance"]
ERAS = {"2025-11-25": "handshake", "2026-07-28": "stateless"}
START_TIMEOUT = 60
SUITE_TIMEOUT = 600

Check = dict[str, Any]


class RunError(Exception):
    """The suite could not give a verdict."""


def scored_scenarios(revision: str) -> list[str]:
    requirements = (SUITE / "requirements" / f"{revision}.yaml").read_text(encoding="utf-8")
    section = re.search(r"^server:\n((?:[ #].*\n|\n)*)", requirements, re.MULTILINE)
    scenarios = re.findall(r"^ +- (\S+)", section[1], re.MULTILINE) if section else []
    if not scenarios:
        raise RunError("the suite names no scored scenario")
    return scenarios


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def proxy_command(revision: str, port: int, folder: Path) -> list[str]:
    fixture = {"command": sys.executable, "args": FIXTURE, "cwd": str(ROOT), "prefix": "", "protocol": ERAS[revision]}
    settings = {"exposure": "all", "downloads": False}
    config = folder / "config.json"
    config.write_text(json.dumps({"mcpServers": {"fixture": fixture}, "contextengine": settings}), encoding="utf-8")
    options = ["--http", f"127.0.0.1:{port}", "--config", str(config), "--data-dir", str(folder / "data")]
    return [sys.executable, "-m", "contextengine", "serve", *options]


@contextlib.contextmanager
def running(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        # Politely first, so that the proxy ends the fixture, which is in a process group of its own.
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for_health(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_TIMEOUT
    while time.monotonic() < deadline:
        if server.poll() is not None:
            raise RunError(f"the server exited with status {server.returncode} before it was ready")
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=2)
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.1)
    raise RunError(f"/health did not answer within {START_TIMEOUT} s")


def run_suite(revision: str, port: int, folder: Path) -> int:
    options = ["--url", f"http://127.0.0.1:{port}/mcp", "--requirements", revision, "-o", str(folder / "results")]
    with running(["node", str(SUITE / "dist/index.js"), "server", *options], folder / "suite.log") as suite:
        try:
            return suite.wait(SUITE_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise RunError(f"the suite did not finish within {SUITE_TIMEOUT} s") from None


def read_results(folder: Path) -> dict[str, list[Check]]:
    results = {}
    for file in sorted(folder.glob("results/*/checks.json")):
        if match := re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", file.parent.name):
            results[match[1]] = json.loads(file.read_text(encoding="utf-8"))
    return results


def passed(checks: list[Check]) -> bool:
    # The suite's exit status accepts a scenario that only warned or skipped. Its check of the wire format is
    # added to every scenario, so it does not show that this one did anything.
    succeeded = any(check["status"] == "SUCCESS" and not check["id"].startswith("wire-schema") for check in checks)
    return succeeded and not any(check["status"] == "FAILURE" for check in checks)


def report(revision: str, scored: list[str], results: dict[str, list[Check]]) -> bool:
    count = sum(passed(results.get(scenario, [])) for scenario in scored)
    print(f"{revision}: {count}/{len(scored)} scored scenarios passed")
    for scenario in scored:
        checks = results.get(scenario, [])
        for check in checks:
            if check["status"] in ("FAILURE", "WARNING", "SKIPPED"):
                reason = " ".join((check.get("errorMessage") or check["description"]).split())
                print(f"  {check['status']} {scenario} [{check['id']}]: {reason:.400}")
        if not passed(checks) and not any(check["status"] == "FAILURE" for check in checks):
            print(f"  FAILURE {scenario}: {'no check succeeded' if checks else 'did not run'}")
    return count == len(scored)


def show_tail(log: Path) -> None:
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[-30:] if log.exists() else []
    if lines:
        print(f"  End of {log.name}:", *lines, sep="\n    ")


def conforms(revision: str, folder: Path, *, direct: bool) -> bool:
    port = free_port()
    command = [sys.executable, *FIXTURE, "--http", str(port)] if direct else proxy_command(revision, port, folder)
    try:
        scored = scored_scenarios(revision)
        with running(command, folder / "server.log") as server:
            wait_for_health(server, port)
            status = run_suite(revision, port, folder)
        results = read_results(folder)
        if not results:
            raise RunError("no scenario ran")
        if report(revision, scored, results):
            if status != 0:
                raise RunError(f"the suite exited with status {status}")
            return True
    except (RunError, OSError) as error:
        print(f"{revision}: {error}")
        show_tail(folder / "suite.log")
    show_tail(folder / "server.log")
    return False


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/conformance", description=__doc__)
    parser.add_argument("--direct", action="store_true", help="test the fixture itself, with no proxy")
    parser.add_argument("--revision", choices=ERAS, help="run one revision (default: both)")
    arguments = parser.parse_args()
    # An exception unwinds the `with` blocks, which end the children and remove the files.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    verdicts = []
    for revision in [arguments.revision] if arguments.revision else ERAS:
        with tempfile.TemporaryDirectory(prefix="conformance-") as folder:
            verdicts.append(conforms(revision, Path(folder), direct=arguments.direct))
        sys.stdout.flush()
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
