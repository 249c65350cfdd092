"""How a capable model gets a tool called in each client, using only what it is shown.

It knows which tools its job needs, so it loads them all in one request where it can. It asks `ce_route` only for a tool
that it has not been shown. The methods are generators, for a `Model`'s script to delegate to.
"""

import json
import re
from dataclasses import dataclass, field

from tests.clients.provider_formats import Call

NOT_OFFERED = "The tool was not offered."


@dataclass(frozen=True)
class Step:
    server: str
    """Empty for the proxy's own tools."""
    tool: str
    arguments: dict = field(default_factory=dict)
    need: str = ""
    """What the tool is wanted for, in plain words."""
    needed: tuple[str, ...] = ()
    """What the model has to see of the result. Until it has, it reads on."""

    def find(self, names):
        """Clients and the proxy both add prefixes and replace characters, and may shorten a name and add a hash."""
        server, tool = _letters(self.server), _letters(self.tool)
        for name in names:
            if _letters(name).endswith(server + tool):
                return name
        for name in names:
            hashed = re.fullmatch(r"(.+)__(.+)_[0-9a-f]{6,12}", name)
            if hashed and server[:8] in _letters(hashed[1]) and tool.startswith(_letters(hashed[2])):
                return name
        return None


def _letters(name):
    return re.sub("[^a-z0-9]", "", name.lower())


def _tool_names(cards):
    return re.findall(r"\b[\w-]+__[\w-]+", cards)


ROUTE, CALL, READ = (Step("", name) for name in ("ce_route", "ce_call", "ce_result"))


class Agent:
    """For a client that lists every tool in full."""

    def __init__(self, window):
        self.window = window
        self._routed = _tool_names(window.text.partition("<hook_context>")[2])

    @property
    def tools(self):
        return [name for name in self.window.tools if name.startswith("mcp_")]

    def work(self, steps):
        """Returns each step's result."""
        yield from self.load(steps)
        results = []
        for step in steps:
            results.append((yield from self._read_on(step, (yield from self._do(step)))))
        return results

    def load(self, steps):
        yield from ()

    def call(self, name, arguments):
        return (yield from self.request(Call(name, arguments)))

    def request(self, call):
        self.window = yield call
        return self.window.result

    def _read_on(self, step, seen):
        """It cannot search for what it has not seen, so it tries one query, and then reads from the start."""

        def lacks():
            return not all(text in seen for text in step.needed)

        if lacks() and (stored := re.search(r'ce_result with id "(\w+)"', seen)):
            yield from self.load([READ])
            seen += yield from self.call(READ.find(self.tools), {"id": stored[1], "query": step.need})
            rest = "lines:1-"
            while lacks() and rest:
                seen += (page := (yield from self.call(READ.find(self.tools), {"id": stored[1], "select": rest})))
                rest = "".join(re.findall(r"Cut to fit; next: ([^\]]+)\]", page))
        elif lacks() and (file := re.search(r"(?:saved to|output see):? (\S+?)\.?(?:\s|$)", seen)):
            seen += yield from self.call("Read" if "Read" in self.window.tools else "read_file", {"file_path": file[1]})
        return seen

    def _do(self, step):
        for query in (step.need or step.tool.replace("_", " "), step.tool):
            if step.find([*self.tools, *self._routed]):
                break
            yield from self.load([ROUTE])
            if route := ROUTE.find(self.tools):
                answer = yield from self.call(route, {"query": query})
                self._routed += _tool_names(answer) + re.findall(r"\bce_\w+", answer)
        if name := step.find(self.tools):
            return (yield from self.call(name, step.arguments))
        if name := step.find(self._routed):
            yield from self.load([CALL])
            if door := CALL.find(self.tools):
                return (yield from self.call(door, {"name": name, "arguments": step.arguments}))
        return NOT_OFFERED


class SelectingAgent(Agent):
    """For Claude Code, which shows names and loads the definitions that `ToolSearch` selects."""

    def load(self, steps):
        names = {step.find(self.window.deferred): None for step in steps}
        if wanted := [name for name in names if name and name not in self.tools]:
            yield from self.call("ToolSearch", {"query": f"select:{','.join(wanted)}"})


class ScriptingAgent(Agent):
    """For Codex, whose model finds and calls tools from JavaScript."""

    def __init__(self, window):
        super().__init__(window)
        self.descriptions = {}
        self._sought = set()

    @property
    def tools(self):
        return [*self.descriptions]

    def load(self, steps):
        """Codex shows no names to choose from, so the search takes the proxy's tools along in case it finds nothing."""
        if not (wanted := [step for step in steps if step.tool not in self._sought and not step.find(self.tools)]):
            return
        self._sought |= {step.tool for step in wanted}
        names = json.dumps([[_letters(step.server)[:8], _letters(step.tool)] for step in wanted])
        found = yield from self.run(
            "const plain = name => name.toLowerCase().replace(/[^a-z0-9]/g, '');\n"
            "const cut = name => plain(/__([^]+)_[0-9a-f]{6,12}$/.exec(name)?.[1].split('__').pop() ?? '') || '-';\n"
            f"const fits = t => {names}.some(([server, tool]) => plain(t.name).includes(server) &&\n"
            "  (plain(t.name).endsWith(tool) || tool.startsWith(cut(t.name))));\n"
            "const found = ALL_TOOLS.filter(fits);\n"
            "for (const t of found.length ? found : ALL_TOOLS.filter(t => /ce_(route|call)$/.test(t.name))) text(t);",
            max_output_tokens=50_000,
        )
        for line in found.splitlines():
            if line.startswith('{"name"'):
                self.descriptions[json.loads(line)["name"]] = json.loads(line)["description"]

    def call(self, name, arguments):
        source = f"for (const part of (await tools.{name}({json.dumps(arguments)})).content) text(part.text);"
        return (yield from self.run(source, yield_time_ms=170_000, max_output_tokens=50_000))

    def run(self, source, **options):
        pragma = f"// @exec: {json.dumps(options)}\n" if options else ""
        return (yield from self.request(Call("exec", pragma + source)))
