"""Claude Code, Codex and Gemini CLI, each in a scratch home with no account, no telemetry and a scripted model."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from unittest.mock import patch

import tomlkit

from contextengine.config.paths import download_dir
from tests.clients.agents import Agent, ScriptingAgent, SelectingAgent
from tests.clients.model import Model
from tests.clients.provider_formats import GenerateContent, Messages, Responses
from tests.setup.user import User
from tests.support import in_process

PROGRAMS = Path(__file__).with_name("node_modules") / ".bin"
KEY = "made-up-key"
PROMPT = "Do the job."
_DOWNLOADS = ("TIKTOKEN_CACHE_DIR", "HF_HOME")


def why_unavailable():
    if not PROGRAMS.exists():
        return "the clients are not installed; run scripts/check-clients"
    node = shutil.which("node") and subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    return None if node and int(node[1:].split(".")[0]) >= 22 else "the clients need Node 22 or later on PATH"


class Rig:
    """One client and its user's files. `user` reads and writes them."""

    def __init__(self, path):
        self.user = user = User(path)
        subprocess.run(["git", "init", "-q", user.project], check=True)
        inherited = {name: os.environ[name] for name in ("PATH", *_DOWNLOADS) if name in os.environ}
        self.environment = {**inherited, "HOME": str(path), "XDG_CACHE_HOME": str(download_dir().parent)}

    def server(self, name, tools, /, *, instructions="", texts=None, **entry):
        """An entry for a scripted server. `texts` holds what some of its tools answer."""
        entry = {**self.user.server(name, tools), **entry}
        spec = Path(entry["args"][-1])
        spec.write_text(
            json.dumps({**json.loads(spec.read_bytes()), "instructions": instructions, "texts": texts or {}})
        )
        return entry

    def init(self, *words):
        done = self.command("init", "--client", self.name, "--yes", *words)
        return done.stdout + done.stderr

    def command(self, *words):
        """Runs `contextengine` as this user."""
        with patch.dict(os.environ, self.environment, clear=True):
            done = in_process.run([*words, *self.user.places], cwd=self.user.project)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def work(self, *steps, **options):
        """The results of the steps, as the model saw them."""
        return self.run(lambda agent: agent.work(steps), **options).outcome

    def run(self, script, *, approve=True, cwd=None, flags=(), prompt=PROMPT):
        """`script` takes an Agent. With `approve`, the client is told to run every tool unasked."""
        with Model(self.wire, lambda window: script(self.agent(window))) as model:
            (program, *arguments), variables = self.launch(model.url, approve, prompt)
            said = self._run([PROGRAMS / program, *arguments, *flags], variables, cwd or self.user.project)
        assert model.finished, said
        return model

    def _run(self, command, variables, cwd):
        environment = {**self.environment, **variables}
        done = subprocess.run(
            command, env=environment, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr


class ClaudeCode(Rig):
    name, wire, agent = "claude-code", Messages(), SelectingAgent

    def configure(self, servers, **settings):
        self.user.write(self.name, {"hasCompletedOnboarding": True, "mcpServers": servers})
        self.user.write(".claude/settings.json", settings)

    def launch(self, url, approve, prompt):
        allowed = ["--allowedTools", *(f"mcp__{name}" for name in self.user.servers(self.name))] if approve else []
        quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY")
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "MCP_CONNECTION_NONBLOCKING": "false"}
        variables["MCP_CONNECT_TIMEOUT_MS"] = "600000"  # for hundreds of servers
        command = ["claude", "-p", prompt, "--permission-mode", "default", *allowed]
        return command, {**variables, **dict.fromkeys(quiet, "1")}


class Codex(Rig):
    name, wire, agent = "codex", Responses(), ScriptingAgent

    def configure(self, servers, **settings):
        quiet = {
            "check_for_update_on_startup": False,
            "web_search": "disabled",
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "features": {"plugins": False, "apps": False},
            "otel": {"metrics_exporter": "none"},
        }
        waited_for = {name: {"required": True, **entry} for name, entry in servers.items()}
        self.user.write(self.name, tomlkit.dumps({**quiet, **settings, "mcp_servers": waited_for}))

    def launch(self, url, approve, prompt):
        provider = f'{{name = "scripted", base_url = "{url}/v1", env_key = "MODEL_KEY", wire_api = "responses"}}'
        settings = ['model_provider="scripted"', f"model_providers.scripted={provider}"]
        for name in self.user.servers(self.name) if approve else ():
            settings.append(f'mcp_servers.{name}.default_tools_approval_mode="approve"')
        flags = [word for setting in settings for word in ("-c", setting)]
        # In place of the user's trusting them under /hooks.
        return ["codex", "exec", "--dangerously-bypass-hook-trust", *flags, prompt], {"MODEL_KEY": KEY}


class Gemini(Rig):
    name, wire, agent = "gemini", GenerateContent(), Agent

    def configure(self, servers, **settings):
        quiet = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"folderTrust": {"enabled": False}, "auth": {"selectedType": "gemini-api-key"}},
        }
        self.user.write(self.name, {**quiet, **settings, "mcpServers": servers})

    def launch(self, url, approve, prompt):
        command = ["gemini", "-m", "gemini-2.5-pro", "-p", prompt, *(["--yolo"] if approve else [])]
        return command, {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}


RIGS = {rig.name: rig for rig in (ClaudeCode, Codex, Gemini)}
