"""The public reference servers, as entries for a config."""

import shutil
import sys

import pytest

from tests.support.home import ROOT

NODE_FOLDER = ROOT / "tests/node"
_PACKAGES = NODE_FOLDER / "node_modules/@modelcontextprotocol"

needs_node = pytest.mark.skipif(
    not (shutil.which("node") and _PACKAGES.is_dir()), reason="needs Node, and `npm install` in tests/node"
)


def git(repository):
    return {"command": sys.executable, "args": ["-m", "mcp_server_git", "--repository", str(repository)]}


def time():
    return {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]}


def everything(*arguments):
    return {"command": "node", "args": [str(_PACKAGES / "server-everything/dist/index.js"), *arguments]}


def filesystem(*folders):
    return {"command": "node", "args": [str(_PACKAGES / "server-filesystem/dist/index.js"), *map(str, folders)]}
