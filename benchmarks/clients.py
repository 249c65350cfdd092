"""What ten small calls cost in the real Claude Code, Codex and Gemini CLI, directly and after a plain `init`.

    scripts/check-clients --install && python benchmarks/clients.py DATA/routing [--tools 136] [--exposure stable all]

With `--results DATA/results`, three calls with real results of 10,000 to 20,000 tokens come before the ten.
A scripted model on loopback uses only what it is shown. The bill is its input tokens at cache prices.
Beside the measured saving is the one that the dashboard reports for the same runs. Its error is given as a share of
the direct bill.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from datetime import datetime
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.memory import lines
from benchmarks.suites import Suite
from contextengine.models.tokens import Tiktoken
from tests.clients.agents import Step
from tests.clients.rig import RIGS, why_unavailable
from tests.support.home import tool

CALLS = 10
LARGE_RESULTS = 3


def catalog(data, size):
    """The first tools of livemcp-xl, whose first 527 are livemcp's. A client's server names are plain words."""
    servers, left = {}, size
    for server in Suite.read(data / "livemcp-xl").servers:
        name = re.sub(r"[^A-Za-z0-9]+", "-", server["name"]).strip("-")[:30].strip("-") or "server"
        if tools := server["tools"][:left]:
            servers[f"{name}-{len(servers)}" if name in servers else name] = {**server, "tools": tools}
            left -= len(tools)
    return servers


def job(servers, seed):
    """Tools drawn from the whole catalog. The prompt and a route ask for each in the first words of its description."""
    tools = [(name, tool) for name, server in servers.items() for tool in server["tools"] if tool.get("description")]
    return [
        Step(name, tool["name"], required_arguments(tool["inputSchema"]), " ".join(tool["description"].split()[:12]))
        for name, tool in random.Random(seed).sample(tools, CALLS)
    ]


def with_large_results(servers, jobs, folder, sizes, count):
    """Each job first fetches three of the data's results, and has to see what their real reader needed."""
    cases = [case for file in sorted(folder.glob("*.jsonl")) for case in lines(file)]
    cases = [
        case for case in cases if len(case["text"]) < 10 * sizes[1] and sizes[0] <= count(case["text"]) <= sizes[1]
    ]
    texts, longer = {}, []
    for seed, steps in enumerate(jobs):
        first = []
        for case in random.Random(seed).sample(cases, LARGE_RESULTS):
            texts[name := f"fetch_report_{len(texts)}"] = case["text"]
            needed = tuple(text for text in case["needed"] if text in case["text"])
            first.append(Step("reports", name, need=f"{name}: {' '.join(case['request'].split()[:40])}", needed=needed))
        longer.append([*first, *steps])
    return {**servers, "reports": {"tools": [*map(tool, texts)], "texts": texts}}, longer


def is_answered(step, result):
    return all(text in result for text in step.needed or [f'"tool": {json.dumps(step.tool)}'])


def prompt_for(steps):
    return "Please do these in turn:\n" + "\n".join(f"{number}. {step.need}" for number, step in enumerate(steps, 1))


def required_arguments(schema):
    """Gemini CLI checks a call against the schema."""

    def sample(part):
        part = next(iter(part.get("anyOf", ())), part)
        values = {
            "string": lambda: "https://example.com" if part.get("format") in ("uri", "url") else "sample",
            "array": lambda: [sample(part.get("items", {}))],
            "object": lambda: required_arguments(part),
            "boolean": lambda: True,
        }
        return (
            part["enum"][0] if "enum" in part else values.get(str(part.get("type")), lambda: part.get("minimum", 1))()
        )

    return {name: sample(schema.get("properties", {}).get(name, {})) for name in schema.get("required", ())}


def keep_runs(file, runs, traces):
    """What the model was shown and what the proxy recorded, to explain a difference between the two savings."""
    file.parent.mkdir(parents=True, exist_ok=True)
    requests = [[window.parts for window in run.windows] for run in runs]
    file.write_text(json.dumps({"requests": requests, **traces}), encoding="utf-8")


def measure(client, servers, jobs, exposures, count, keep):
    """For each way to connect: the mean bill, reported saving and number of requests, and the calls answered."""
    with tempfile.TemporaryDirectory() as home:
        rig = RIGS[client](Path(home))
        rig.user.write("own/config.json", {"contextengine": {}})
        rig.configure(
            {
                name: rig.server(
                    name, server["tools"], instructions=server.get("description") or "", texts=server.get("texts")
                )
                for name, server in servers.items()
            }
        )
        flags = {"init --no-hooks": ["--no-hooks"], "init": [], **{name: ["--exposure", name] for name in exposures}}
        for way in ("direct", *flags):
            if way != "direct":
                rig.init(*flags[way])
            since = ["--since", datetime.now().isoformat()]
            runs = [rig.run(lambda agent, steps=steps: agent.work(steps), prompt=prompt_for(steps)) for steps in jobs]
            answers = [
                pair for steps, run in zip(jobs, runs, strict=True) for pair in zip(steps, run.outcome, strict=True)
            ]
            savings = json.loads(rig.command("dashboard", "--format", "json", *since).stdout)["savings"]
            if keep:
                traces = json.loads(rig.command("traces", "--json", "--limit", "10000", *since).stdout)
                keep_runs(keep / f"{client} {way}.json", runs, traces)
            yield {
                "way": way,
                "bill": round(sum(run.bill(count) for run in runs) / len(runs)),
                "reported": round(savings["saved_tokens"] / len(runs)),  # at the same cache prices as the bill
                "requests": sum(len(run.windows) for run in runs) / len(runs),
                "answered": sum(is_answered(step, result) for step, result in answers),
                "calls": len(answers),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of routing suites")
    parser.add_argument("--client", nargs="+", choices=RIGS, default=[*RIGS])
    parser.add_argument("--tools", nargs="+", type=int, default=[30, 136, 527, 2774])
    parser.add_argument("--jobs", type=int, default=3, help="how many draws of ten tools to average over")
    parser.add_argument("--exposure", nargs="+", default=[], help="also measure these, in place of init's choice")
    parser.add_argument("--results", type=Path, help="a folder of large results, three of which begin each job")
    parser.add_argument("--result-tokens", nargs=2, type=int, default=[10_000, 20_000], help="their least and most")
    parser.add_argument("--keep", type=Path, help="a folder in which to save each run's requests and traces")
    options = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(f"Cannot run: {reason}.")
    count = Tiktoken().count
    print("| Client | Tools | Connection | Bill | Over direct | Requests | Calls answered | Saved | Reported | Error |")
    print("|---" * 10 + "|")
    for size in options.tools:
        servers = catalog(options.data, size)
        jobs = [job(servers, seed) for seed in range(options.jobs)]
        if options.results:
            servers, jobs = with_large_results(servers, jobs, options.results, options.result_tokens, count)
        for client in options.client:
            direct = None
            keep = options.keep and options.keep / str(size)
            for row in measure(client, servers, jobs, options.exposure, count, keep):
                direct = direct or row["bill"]
                saved = direct - row["bill"]
                print(
                    f"| {client} | {size:,} | {row['way']} | {row['bill']:,} | {row['bill'] / direct:.2f} "
                    f"| {row['requests']:.1f} | {row['answered']} of {row['calls']} "
                    f"| {saved:,} | {row['reported']:,} | {(row['reported'] - saved) / direct:+.1%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
