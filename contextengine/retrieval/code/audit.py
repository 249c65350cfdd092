"""`pr-audit`: how a change grows the context that agents load, as data and as Markdown."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from posixpath import dirname, join, normpath

from contextengine.config.files.parsing import parse
from contextengine.config.layouts import server_entries
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json
from contextengine.models.tokens import Tokenizer
from contextengine.retrieval.code.index.imports import Modules, imported_names
from contextengine.retrieval.code.pack.runs import HEADER
from contextengine.retrieval.files.git import git
from contextengine.retrieval.files.skipping import size_limit, skips_path, source_text

_INSTRUCTIONS = re.compile(
    r"(?:^|/)(?:(?:AGENTS?|CLAUDE|GEMINI)(?:\.\w+)?\.md|\.(?:cursor|windsurf|cline)rules(?:/.+)?"
    r"|\.(?:cursor|windsurf|claude)/rules/.+|\.github/(?:copilot-instructions\.md|instructions/.+))$"
)
_MCP_CONFIG = re.compile(
    r"(?:^|/)(?:\.?mcp(?:_config)?\.json|claude_desktop_config\.json|\.(?:gemini|vscode)/settings\.json"
    r"|\.codex/config\.toml)$"
)
_INCLUDE = re.compile(r"(?<!\S)@([\w./-]*\w)")  # how one instruction file pulls in another
_MOST_ROWS = 50  # GitHub refuses a comment of over 65,536 characters


class Revision:
    """The files of one commit, read through git without a checkout."""

    def __init__(self, root: Path, commit: str) -> None:
        self._root, self.commit = root, commit
        self.blobs: dict[str, str] = {}
        """Each regular file's object id, by path."""
        self._readable: set[str] = set()
        self._texts: dict[str, str | None] = {}
        for row in git(root, "ls-tree", "-r", "-l", "-z", commit).decode("utf-8", "replace").split("\0")[:-1]:
            described, _, path = row.partition("\t")
            mode, _, blob, size = described.split()
            if mode.startswith("100"):
                self.blobs[path] = blob
                if size.isdigit() and int(size) <= size_limit(path) and not skips_path(path):
                    self._readable.add(path)

    @cached_property
    def modules(self) -> Modules:
        return Modules(self.blobs)

    def load(self, paths: Iterable[str]) -> None:
        """Reads many files with one process."""
        wanted = list(self._readable.intersection(paths).difference(self._texts))
        if wanted:
            ids = "".join(f"{self.blobs[path]}\n" for path in wanted).encode()
            answer = io.BytesIO(git(self._root, "cat-file", "--batch", given=ids))
            for path in wanted:
                size = int(answer.readline().split()[-1])
                self._texts[path] = source_text(path, answer.read(size + 1)[:-1])

    def text(self, path: str) -> str | None:
        """None for a file that is not there, or that no pack would hold."""
        self.load([path])
        return self._texts.get(path)


def compared(root: Path, base: str, head: str) -> tuple[Revision, Revision]:
    """The two revisions. The base is where the head branched off, so that the base's later work is not counted."""
    git(root, "rev-parse", "--git-dir")
    old, new = _commit(root, base), _commit(root, head)
    try:
        fork = git(root, "merge-base", old, new).decode().strip()
    except ConfigError:  # a shallow clone, or histories that never met
        fork = old
    return Revision(root, old if fork == new else fork), Revision(root, new)


def renames(root: Path, base: Revision, head: Revision) -> dict[str, str]:
    """Each renamed file's old path, by its new one."""
    options = ("-r", "-z", "-M", "--name-status", "--diff-filter=R", "--relative")
    words = git(root, "diff-tree", *options, base.commit, head.commit).decode("utf-8", "replace").split("\0")
    return dict(zip(words[2::3], words[1::3], strict=True))


def _commit(root: Path, ref: str) -> str:
    try:
        return git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    except ConfigError:
        raise ConfigError(
            f'"{ref}" is not a commit in {root}. Check its spelling, or fetch it (in GitHub Actions, `fetch-depth: 0`).'
        ) from None


def audit(root: Path, base_ref: str, head_ref: str, tokenizer: Tokenizer) -> Json:
    base, head = compared(root, base_ref, head_ref)
    old_paths = renames(root, base, head)
    paths = (base.blobs.keys() - old_paths.values()) | head.blobs.keys()
    changed = {path for path in paths if base.blobs.get(path) != head.blobs.get(path)}
    counted = changed | set(filter(_INSTRUCTIONS.search, paths))
    base.load([*counted, *old_paths.values()])
    head.load(counted)

    importers: dict[str, list[str]] = {}
    for path in sorted(changed):
        before = _imports(base, old_paths.get(path, path))
        for imported in _imports(head, path):
            if old_paths.get(imported, imported) not in before:
                importers.setdefault(imported, []).append(path)
    head.load(importers)

    def row(path: str) -> Json:
        old_path = old_paths.get(path, path)
        old, new = base.text(old_path) if path in counted else None, head.text(path)
        tokens = [tokenizer.count(text or "") for text in (old, new)]
        if old_path not in base.blobs:
            status = "added"
        elif path not in head.blobs:
            status = "removed"
        elif path in old_paths:
            status = "renamed"
        else:
            status = "modified" if path in changed else "unchanged"
        kind = "changed" if path in changed else "imported"
        if _INSTRUCTIONS.search(path):
            kind = "instructions"
        return {
            "path": path,
            "kind": "skipped" if old is None and new is None else kind,
            "status": status,
            "base_tokens": tokens[0],
            "head_tokens": tokens[1],
            "token_increase": tokens[1] - tokens[0],
            "newly_imported_by": importers.get(path, []),
        }

    files = sorted(map(row, counted | importers.keys()), key=lambda file: (-file["token_increase"], file["path"]))
    totals = {name: sum(file[name] for file in files) for name in ("base_tokens", "head_tokens", "token_increase")}
    problems: list[str] = []
    configs = sorted(filter(_MCP_CONFIG.search, changed))
    old_servers = {(path, name) for path in configs for name in _servers(base, old_paths.get(path, path), [])}
    new_servers = {(path, name) for path in configs for name in _servers(head, path, problems)}
    return {
        **HEADER,
        "base": {"ref": base_ref, "commit": base.commit},
        "head": {"ref": head_ref, "commit": head.commit},
        "tokenizer": tokenizer.name,
        **totals,
        "files": files,
        "mcp_servers_added": [{"name": name, "path": path} for path, name in sorted(new_servers - old_servers)],
        "problems": problems,
    }


def judged(report: Json, limit: str | None) -> Json:
    """The report with its verdict. A limit is a number of tokens, or a share of the base such as `10%`."""
    allowed = None
    if limit is not None:
        found = re.fullmatch(r"(\d{1,3}(?:[,_]\d{3}){1,4}|\d{1,15})|(\d{1,9}(?:\.\d+)?) ?%", limit.strip())
        if not found:
            raise ConfigError(f'--max-increase is "{limit}". Give tokens, such as 2000, or a share, such as 10%.')
        allowed = int(found[1].replace(",", "")) if found[1] else int(report["base_tokens"] * float(found[2]) / 100)
    return report | {"max_increase": allowed, "passed": allowed is None or report["token_increase"] <= allowed}


def _imports(revision: Revision, path: str) -> set[str]:
    text = revision.text(path) or ""
    if _INSTRUCTIONS.search(path):
        return {normpath(join(dirname(path), name)) for name in _INCLUDE.findall(text)} & revision.blobs.keys()
    return set(revision.modules.imported_by(path, imported_names(path, text)))


def _servers(revision: Revision, path: str, problems: list[str]) -> Iterator[str]:
    try:
        yield from server_entries(parse(revision.text(path) or "", Path(path)), Path(path), None)
    except ConfigError as error:
        problems.append(str(error))


def markdown(report: Json) -> str:
    base, head, increase = report["base"], report["head"], report["token_increase"]
    share = f" ({increase / report['base_tokens']:+.1%})" if report["base_tokens"] else ""
    lines = [
        "## Context audit",
        "",
        f"From {_code(base['ref'])} ({base['commit'][:8]}) to {_code(head['ref'])} ({head['commit'][:8]}), the context "
        f"that agents load goes from {report['base_tokens']:,} to {report['head_tokens']:,} tokens: "
        f"**{increase:+,}**{share}.",
    ]
    if report["max_increase"] is not None:
        verdict = "within" if report["passed"] else "**over**"
        lines += ["", f"That is {verdict} the limit of {report['max_increase']:,} tokens."]
    if servers := report["mcp_servers_added"]:
        lines += ["", "MCP servers added, whose tool definitions come on top of this:", ""]
        lines += [f"- {_code(server['name'])} in {_code(server['path'])}" for server in servers]
    for problem in report["problems"]:
        lines += ["", f"Not checked for MCP servers: {_code(problem)}"]
    files = [file for file in report["files"] if file["kind"] != "skipped"]
    if files:
        lines += ["", "| File | Why it counts | Base | Head | Change |", "|---|---|--:|--:|--:|"]
        lines += map(_row, files[:_MOST_ROWS])
    if len(files) > _MOST_ROWS:
        lines += ["", f"{len(files) - _MOST_ROWS:,} more files are in the JSON report."]
    if skipped := len(report["files"]) - len(files):
        lines += ["", f"Not counted, being binary, generated, huge, secret or not UTF-8: {skipped:,} of the files."]
    return "\n".join([*lines, ""])


def _row(file: Json) -> str:
    reasons = [] if file["kind"] == "imported" else [file["status"]]
    if file["kind"] == "instructions":
        reasons.insert(0, "agent instructions")
    reasons += [f"newly imported by {_code(path)}" for path in file["newly_imported_by"][:1]]
    figures = f"{file['base_tokens']:,} | {file['head_tokens']:,} | {file['token_increase']:+,}"
    return f"| {_code(file['path'])} | {', '.join(reasons)} | {figures} |"


def _code(text: str) -> str:
    """Names come from the author of the change, so they stay inside their code span and their cell."""
    shown = "".join(char if char.isprintable() and char not in "`|" else "\ufffd" for char in text[:300])
    return f"`{shown}`"
