"""A temporary home with clients' files in it, and `init` run there."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from typer.testing import CliRunner

from contextengine.cli.app import app
from contextengine.config.files.parsing import parse
from contextengine.core.errors import ContextEngineError
from tests.support.home import ROOT, tool

_APPLICATIONS = {"darwin": "Library/Application Support", "win32": "AppData/Roaming"}.get(sys.platform, ".config")
FILES = {
    "claude-desktop": f"{_APPLICATIONS}/Claude/claude_desktop_config.json",
    "claude-code": ".claude.json",
    "cursor": ".cursor/mcp.json",
    "vscode": f"{_APPLICATIONS}/Code/User/mcp.json",
    "windsurf": ".codeium/windsurf/mcp_config.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
}
MOVERS = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "APPDATA", "LOCALAPPDATA"),
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"),
)
TOKEN = "token-from-the-environment"
TOOLS = [tool("read"), tool("write"), tool("erase")]


@dataclass
class Ran:
    code: int
    text: str


class User:
    def __init__(self, path: Path):
        self.path = path
        self.project = path / "work"
        self.project.mkdir(parents=True)
        self.config = self.write("own/config.json", {"contextengine": {"downloads": False, "embedding_model": None}})
        self.places = ["--config", str(self.config), "--data-dir", str(path / "data")]
        self.variables = {"HOME": str(path), "USERPROFILE": str(path), "SAMPLE_TOKEN": TOKEN, "PYTHONPATH": str(ROOT)}
        self.environment = {**{k: v for k, v in os.environ.items() if k not in MOVERS}, **self.variables}

    def file(self, name):
        """A client's file, or any path in the home."""
        return self.path / FILES.get(name, name)

    def write(self, name, content):
        file = self.file(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=2)).encode())
        return file

    def read(self, name):
        return parse(self.file(name).read_text(encoding="utf-8"), self.file(name))

    def servers(self, name):
        document = self.read(name)
        return next((document[key] for key in ("mcpServers", "servers", "mcp_servers") if key in document), {})

    @property
    def imported(self):
        return self.servers("own/config.json")

    def server(self, label="plain", tools=TOOLS, **entry):
        """An entry for a scripted server."""
        spec = self.write(f"servers/{label}.json", {"tools": tools, "starts": str(self.path / f"{label}.starts")})
        return {"command": sys.executable, "args": ["-S", str(ROOT / "tests/servers/scripted.py"), str(spec)], **entry}

    def started(self, label="plain"):
        return (self.path / f"{label}.starts").exists()

    def install_samples(self):
        server = self.server()
        marks = {"@PYTHON@": server["command"], "@SERVER@": server["args"][1], "@TOOLS@": server["args"][2]}
        for sample in Path(__file__).with_name("samples").iterdir():
            text = sample.read_text(encoding="utf-8")
            for mark, value in marks.items():
                text = text.replace(mark, json.dumps(value)[1:-1])  # a Windows path has backslashes
            self.write(sample.stem, "\ufeff" + text.replace("\n", "\r\n") if sample.stem == "vscode" else text)

    def run(self, *words, answers=""):
        """A command in this process, whose environment the fixture has set."""
        result = CliRunner().invoke(app, [*map(str, words), *self.places], input=answers)
        if isinstance(result.exception, ContextEngineError):
            return Ran(1, f"{result.output}{result.exception}")
        if not isinstance(result.exception, (SystemExit, type(None))):
            raise result.exception
        return Ran(result.exit_code, result.output)

    def move(self, client, *words):
        ran = self.run("init", "--client", client, "--yes", *words)
        assert ran.code == 0, ran.text
        return ran.text
