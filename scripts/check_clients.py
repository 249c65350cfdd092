"""Runs `init` on the sample files, then has Gemini CLI connect to the result and Codex parse it.

Run it through `scripts/check-clients`, which installs the two clients and passes the folder of their commands.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.setup.desk import Desk

QUIET_GEMINI = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"folderTrust": {"enabled": False}},  # in an untrusted folder it starts no server
}
QUIET_CODEX = ("check_for_update_on_startup=false", "analytics.enabled=false", "feedback.enabled=false")


def run(desk, *command):
    kept = ("PATH", "TIKTOKEN_CACHE_DIR", *desk.variables)
    environment = {name: value for name, value in desk.environment.items() if name in kept}
    done = subprocess.run(command, env=environment, cwd=desk.project, capture_output=True, text=True, timeout=180)
    if done.returncode:
        sys.exit(f"{command[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def init(desk, client, *flags):
    run(desk, sys.executable, "-m", "contextengine", "init", "--client", client, "--yes", *flags, *desk.places)


def gemini_connects(desk, programs):
    desk.write("gemini", {**desk.read("gemini"), **QUIET_GEMINI})
    init(desk, "gemini")
    done = run(desk, programs / "gemini", "mcp", "list")
    # It exits 0 whether or not it connected.
    states = re.findall(r"(\S+): .* - (\w+)", done.stdout + done.stderr)
    return states == [("contextengine", "Connected")], states


def codex_parses(desk, programs):
    def listed():
        settings = [word for setting in QUIET_CODEX for word in ("-c", setting)]
        servers = json.loads(run(desk, programs / "codex", *settings, "mcp", "list", "--json").stdout)
        return {server["name"]: server["transport"] for server in servers}

    before = listed()
    init(desk, "codex")
    written, after = desk.servers("codex")["contextengine"], listed()
    same = all(after["contextengine"][key] == written[key] for key in ("command", "args", "env", "env_vars"))
    init(desk, "codex", "--undo")
    return [*after] == ["contextengine"] and same and listed() == before, [*after]


def main():
    programs = Path(sys.argv[1])
    results = []
    with tempfile.TemporaryDirectory() as home:
        desk = Desk(Path(home))
        desk.install_samples()
        for check in (gemini_connects, codex_parses):
            passed, seen = check(desk, programs)
            print(f"{'ok  ' if passed else 'FAIL'} {check.__name__.replace('_', ' ')}: {seen}")
            results.append(passed)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
