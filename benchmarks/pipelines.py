"""Tokens through the model's window for five jobs on the git and filesystem servers: call by call, and handed over.

    python -m benchmarks.pipelines

The repository holds 50 modules of Python's standard library and 30 commits. Both ways go through one proxy with its
default budgets. Call by call, every argument and the text of every result count once. Handed over, so do the script
or the steps, the answer, and the route that gives the tool's card.
"""

import ast
import asyncio
import json
import random
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from contextengine.cli.output import print_table
from contextengine.core.payloads import compact
from contextengine.models.tokens import Tiktoken
from tests.support import reference
from tests.support.home import Home
from tests.support.raw import text

FILES, COMMITS = 50, 30
SIZES = range(2_000, 12_000)  # in bytes; no file is shortened, so that call by call can give the right answer

LISTING = """found = await call("fs__search_files", {"path": "REPO", "pattern": "*.py"})
paths = sorted(found["content"].splitlines())
"""
HISTORY = """log = await call("git__git_log", {"repo_path": "REPO", "max_count": 30})
commits = re.findall(r"Commit: (\\w+)\\nAuthor: (.*)", log)
"""


@dataclass(frozen=True)
class Job:
    name: str
    code: str
    """Run here, it makes one call after another. Unless there are `steps`, it is also the script."""
    steps: list | None = None


JOBS = [
    Job(
        "Files that mention a name, and their last commits",
        f"""import json, re
{LISTING}last = {{}}
for path in paths:
    if "warnings" in (await call("fs__read_text_file", {{"path": path}}))["content"]:
        last[path.split("/")[-1]] = "the import"
{HISTORY}for sha, _ in commits:
    if "the import" in last.values():
        shown = await call("git__git_show", {{"repo_path": "REPO", "revision": sha}})
        for name in re.findall(r"\\n\\+\\+\\+ (?:b/)?(\\S+)", shown):
            if last.get(name) == "the import":
                last[name] = sha[:7]
print(json.dumps(last))""",
    ),
    Job(
        "The five modules that are imported most",
        f"""import json, re
{LISTING}uses = {{}}
for path in paths:
    source = (await call("fs__read_text_file", {{"path": path}}))["content"]
    for name in set(re.findall(r"\\n(?:import|from) (\\w+)", source)):
        uses[name] = uses.get(name, 0) + 1
print(json.dumps(sorted(uses.items(), key=lambda use: (-use[1], use[0]))[:5]))""",
    ),
    Job(
        "Lines added by each author",
        f"""import json, re
{HISTORY}added = {{}}
for sha, author in commits:
    shown = await call("git__git_show", {{"repo_path": "REPO", "revision": sha}})
    added[author] = added.get(author, 0) + len(re.findall(r"\\n\\+(?!\\+\\+)", shown))
print(json.dumps(added))""",
    ),
    Job(
        "Back up the files that start with a to f",
        """found = await call("fs__search_files", {"path": "REPO", "pattern": "[a-f]*.py"})
for path in found["content"].splitlines():
    source = await call("fs__read_text_file", {"path": path})
    await call("fs__write_file", {"path": path + ".bak", "content": source["content"]})
print(await call("git__git_status", {"repo_path": "REPO"}))""",
        [
            {"id": "found", "tool": "fs__search_files", "arguments": {"path": "REPO", "pattern": "[a-f]*.py"}},
            {"id": "read", "tool": "fs__read_text_file", "for_each": "found", "arguments": {"path": "${item}"}},
            {
                "id": "copy",
                "tool": "fs__write_file",
                "for_each": "found",
                "arguments": {"path": "${item}.bak", "content": "${read[index].content}"},
            },
            {"id": "status", "tool": "git__git_status", "arguments": {"repo_path": "REPO"}, "after": "copy"},
        ],
    ),
    Job(
        "Save and stage the changes since the import",
        """diff = await call("git__git_diff", {"repo_path": "REPO", "target": "import"})
await call("fs__write_file", {"path": "REPO/changes.patch", "content": diff})
await call("git__git_add", {"repo_path": "REPO", "files": ["changes.patch"]})
print(await call("git__git_status", {"repo_path": "REPO"}))""",
        [
            {"id": "diff", "tool": "git__git_diff", "arguments": {"repo_path": "REPO", "target": "import"}},
            {"id": "save", "tool": "fs__write_file", "arguments": {"path": "REPO/changes.patch", "content": "${diff}"}},
            {
                "id": "add",
                "tool": "git__git_add",
                "arguments": {"repo_path": "REPO", "files": ["changes.patch"]},
                "after": "save",
            },
            {"id": "status", "tool": "git__git_status", "arguments": {"repo_path": "REPO"}, "after": "add"},
        ],
    ),
]


def git(repo, *words, author="First"):
    who = ["-c", f"user.name={author}", "-c", "user.email=benchmark@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", repo, *who, *words], check=True, capture_output=True)


def make_repository(repo):
    library, chance = Path(sysconfig.get_path("stdlib")), random.Random(0)
    candidates = sorted([*library.glob("[a-z]*.py"), *library.glob("email/[a-z]*.py")])
    modules = {path.name: path for path in candidates if path.stat().st_size in SIZES}
    names = list(modules)[:FILES]
    repo.mkdir()
    git(repo, "init")
    for name in names:
        (repo / name).write_bytes(modules[name].read_bytes())
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Import the modules")
    git(repo, "tag", "import")
    for name in chance.choices(names, k=COMMITS):
        added = modules[chance.choice(names)].read_text(encoding="utf-8").splitlines(keepends=True)
        with (repo / name).open("a", encoding="utf-8") as file:
            file.writelines(added[-chance.randint(2, 10) :])
        git(repo, "commit", "-am", f"Extend {name}", author=chance.choice(["First", "Second", "Third"]))
    return len(names)


class Window:
    """A client that counts what a model would have to write and read."""

    def __init__(self, client, count):
        self.calls = self.tokens = 0
        self._client = client
        self._count = count

    async def call(self, name, arguments):
        result = await self._client.call(name, arguments)
        if result.get("isError") or "contextengine/result" in result.get("_meta", {}):
            raise SystemExit(f"{name} failed or was shortened: {text(result)[:2000]}")
        self.calls += 1
        self.tokens += self._count(name + compact(arguments)) + self._count(text(result))
        return result

    async def call_by_call(self, job, repo):
        async def call(name, arguments):
            result = await self.call(name, arguments)
            return result.get("structuredContent") or text(result)

        printed = []
        code = compile(job.code.replace("REPO", str(repo)), job.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        await eval(code, {"call": call, "print": printed.append})
        return "\n".join(printed)

    async def handed_over(self, job, repo):
        tool, given = ("ce_pipeline", {"steps": job.steps}) if job.steps else ("ce_script", {"code": job.code})
        await self.call("ce_route", {"query": tool, "limit": 1})
        result = await self.call(tool, json.loads(json.dumps(given).replace("REPO", repo.as_posix())))
        return result["content"][-1]["text"]


async def measure(folder, count):
    """For each job: its name, both windows, and whether the answers and the files on disk were equal."""
    repo, home = folder.resolve() / "repo", Home(folder)
    files = make_repository(repo)
    home.servers = {"git": reference.git(repo), "fs": reference.filesystem(repo)}
    home.settings["start_timeout"] = 120
    rows = []
    async with home.raw() as client:
        await client.call("git__git_status", repo_path=str(repo))
        await client.call("fs__list_allowed_directories")
        for job in JOBS:
            windows, outcomes = (Window(client, count), Window(client, count)), []
            for way in (windows[0].call_by_call, windows[1].handed_over):
                answer = await way(job, repo)
                outcomes.append((answer, {path.name: path.read_bytes() for path in repo.iterdir() if path.is_file()}))
                git(repo, "reset", "--hard")
                git(repo, "clean", "--force")
            rows.append((job, *windows, outcomes[0] == outcomes[1], outcomes[1][0]))
    return files, rows


def main():
    with tempfile.TemporaryDirectory() as folder:
        files, rows = asyncio.run(measure(Path(folder), Tiktoken().count))

    def figures(before, after):
        return f"{before:,}", f"{after:,}", f"{100 * (1 - after / before):.1f}%"

    table = [
        [job.name, "pipeline" if job.steps else "script", each.calls, *figures(each.tokens, once.tokens), equal]
        for job, each, once, equal, _ in rows
    ]
    calls, before, after = (sum(c) for c in zip(*((r[1].calls, r[1].tokens, r[2].tokens) for r in rows), strict=True))
    equal = all(row[3] for row in rows)
    headings = (f"Job on {files} files", "As a", "Calls", "Call by call", "Handed over", "Fewer", "Equal")
    print_table(headings, [*table, ["All", "", calls, *figures(before, after), equal]])
    for job, *_, answer in rows:
        print(f"\n{job.name}: {' '.join(answer.split())[:300]}")
    if not equal:
        raise SystemExit("The two ways gave different answers.")


if __name__ == "__main__":
    main()
