"""FastMCP as a gateway on stdio: one mounted proxy per server of an `mcpServers` file, behind its BM25 search."""

import json
import sys
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.server.transforms.search import BM25SearchTransform

gateway = FastMCP("gateway", transforms=[BM25SearchTransform(max_results=8)])
for name, entry in json.loads(Path(sys.argv[1]).read_text())["mcpServers"].items():
    gateway.mount(create_proxy(StdioTransport(entry["command"], entry["args"])), namespace=name)
gateway.run(show_banner=False)
