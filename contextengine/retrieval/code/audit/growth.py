"""How a change grows the context that agents load."""

import re
from collections.abc import Iterator
from pathlib import Path
from posixpath import dirname, join, normpath

from contextengine.config.files.parsing import parse
from contextengine.config.layouts import server_entries
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import Json
from contextengine.models.tokens import Tokenizer
from contextengine.retrieval.code.audit.revisions import Revision, compared, renames
from contextengine.retrieval.code.index.imports import imported_names
from contextengine.retrieval.code.pack.runs import HEADER

_INSTRUCTIONS = re.compile(
    r"(?:^|/)(?:(?:AGENTS?|CLAUDE|GEMINI)(?:\.\w+)?\.md|\.(?:cursor|windsurf|cline)rules(?:/.+)?"
    r"|\.(?:cursor|windsurf|claude)/rules/.+|\.github/(?:copilot-instructions\.md|instructions/.+))$"
)
_MCP_CONFIG = re.compile(
    r"(?:^|/)(?:\.?mcp(?:_config)?\.json|claude_desktop_config\.json|\.(?:gemini|vscode)/settings\.json"
    r"|\.codex/config\.toml)$"
)
_INCLUDE = re.compile(r"(?<!\S)@([\w./-]*\w)")  # how one instruction file pulls in another


def audit(root: Path, base_ref: str, head_ref: str, tokenizer: Tokenizer) -> Json:
    base, head = compared(root, base_ref, head_ref)
    was = renames(root, base, head)
    paths = (base.blobs.keys() - was.values()) | head.blobs.keys()
    changed = {path for path in paths if base.blobs.get(path) != head.blobs.get(path)}
    counted = changed | set(filter(_INSTRUCTIONS.search, paths))
    base.load([*counted, *was.values()])
    head.load(counted)

    importers: dict[str, list[str]] = {}
    for path in sorted(changed):
        before = _imports(base, was.get(path, path))
        for imported in _imports(head, path):
            if was.get(imported, imported) not in before:
                importers.setdefault(imported, []).append(path)
    head.load(importers)

    def row(path: str) -> Json:
        old_path = was.get(path, path)
        old, new = base.text(old_path) if path in counted else None, head.text(path)
        tokens = [tokenizer.count(text or "") for text in (old, new)]
        status = "renamed" if path in was else "modified" if path in changed else "unchanged"
        status = "added" if old_path not in base.blobs else "removed" if path not in head.blobs else status
        kind = "instructions" if _INSTRUCTIONS.search(path) else "changed" if path in changed else "imported"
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
    old_servers = {(path, name) for path in configs for name in _servers(base, was.get(path, path), [])}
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
    """With the verdict. A limit is a number of tokens, or a share of the base such as `10%`."""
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
