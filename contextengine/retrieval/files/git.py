"""Asks git, in a way that changes nothing and starts no program that a repository's own config names."""

import os
import subprocess
from pathlib import Path

from contextengine.core.errors import ConfigError
from contextengine.retrieval.files.ignoring import checkout_of

_READ_ONLY = ("--no-pager", "--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false")
_RECENT_COMMITS = 100
_HALF_LIFE_COMMITS = 20
_LARGEST_FOCUSED_COMMIT = 10


def git(root: Path, *arguments: str, given: bytes = b"", timeout: float = 120, offline: bool = False) -> bytes:
    # Inside a git hook, these would point git at the hook's repository whichever was asked for.
    inherited = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    environment = inherited | {"GIT_TERMINAL_PROMPT": "0"} | ({"GIT_ALLOW_PROTOCOL": ""} if offline else {})
    command = ["git", "-C", str(root), *_READ_ONLY, *arguments]
    try:
        done = subprocess.run(command, input=given, capture_output=True, env=environment, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(f"git gave no answer in {root} ({type(error).__name__}). Check that it runs there.") from None
    if done.returncode:
        raise ConfigError(f"git failed in {root}: {done.stderr.decode('utf-8', 'replace').strip()}")
    return done.stdout


def tracked(folder: Path) -> set[str]:
    """The files that git tracks below a folder, and the folders on the way to them, which end in a slash."""
    try:
        listed = git(folder, "ls-files", "--cached", "-z", timeout=30, offline=True)
    except ConfigError:
        return set()
    paths = set(os.fsdecode(listed).split("\0")[:-1])
    for path in list(paths):
        while (path := path.rpartition("/")[0]) and f"{path}/" not in paths:
            paths.add(f"{path}/")
    return paths


def recency(root: Path) -> dict[str, float]:
    """From 1 for a file of the latest commit towards 0. A sweeping commit says little about any one of its files."""
    if checkout_of(root) is None:
        return {}
    listing = ("--name-only", "--no-renames", "--no-merges", "--relative", "-z", "--format=%x01")
    try:
        history = git(root, "log", f"-{_RECENT_COMMITS}", *listing, timeout=3, offline=True)
    except ConfigError:
        return {}
    scores: dict[str, float] = {}
    for age, commit in enumerate(history.decode("utf-8", "replace").split("\x01")[1:]):
        paths = commit.strip("\0\n").split("\0")
        score = 0.5 ** (age / _HALF_LIFE_COMMITS) * min(1, _LARGEST_FOCUSED_COMMIT / len(paths))
        for path in paths:
            scores[path] = max(score, scores.get(path, 0))
    return scores
