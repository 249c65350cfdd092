"""The routing suites, and a config that serves a suite's catalog from real server processes."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

SCRIPTED = Path(__file__).parents[1] / "tests/servers/scripted.py"

Key = tuple[str, str]
"""A server's name and its tool's."""


@dataclass(frozen=True)
class Query:
    text: str
    relevant: list[Key]
    """The server `*` accepts that tool on any server."""

    def recall(self, found: Sequence[Key]) -> float:
        hits = {*found, *(("*", tool) for _, tool in found)}
        return sum(needed in hits for needed in self.relevant) / len(self.relevant)


@dataclass(frozen=True)
class Suite:
    name: str
    folder: Path
    servers: list[dict[str, Any]]
    queries: list[Query]

    @classmethod
    def read(cls, folder: Path) -> "Suite":
        lines = (folder / "queries.jsonl").read_text(encoding="utf-8").split("\n")
        queries = [
            Query(row["query"], list(map(tuple, row["relevant"]))) for row in map(json.loads, filter(None, lines))
        ]
        servers = json.loads((folder / "catalog.json").read_text(encoding="utf-8"))["servers"]
        return cls(folder.name, folder, servers, queries)

    def right_servers(self, query: Query) -> frozenset[str]:
        return frozenset(
            server["name"]
            for server in self.servers
            if query.recall([(server["name"], tool["name"]) for tool in server["tools"]])
        )

    def write_config(self, work: Path, settings: dict[str, Any], without: Iterable[str] = ()) -> Path:
        """Each server is a process of its own, and its description arrives as its `instructions`."""
        (work / "servers").mkdir(parents=True, exist_ok=True)
        entries = {}
        for server in self.servers:
            if server["name"] not in without:
                spec = json.dumps({"tools": server["tools"], "instructions": server.get("description") or ""})
                # Named by content, so that suites with one catalog share its cached listings.
                file = work / "servers" / f"{sha256(spec.encode()).hexdigest()[:16]}.json"
                if not file.exists():
                    file.write_text(spec)
                entries[server["name"]] = {"command": sys.executable, "args": ["-S", str(SCRIPTED), str(file)]}
        config = work / "config.json"
        config.write_text(json.dumps({"mcpServers": entries, "contextengine": settings}))
        return config
