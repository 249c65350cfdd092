"""Whether a pack holds the file and the function that a real fix edited, beside redcon and plain BM25.

python benchmarks/repos.py DATA                # a folder with tasks.jsonl and archives.sha256
python benchmarks/repos.py DATA --sample 0     # without redcon
python benchmarks/repos.py DATA --only-sample  # only the tasks that redcon is given
python benchmarks/repos.py DATA --speed        # whole commands, cold and warm, on the largest repository
python benchmarks/repos.py --named             # whether a function that the task names is whole, in seven languages
"""

import argparse
import ast
import hashlib
import json
import os
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

import named_functions
import peers

from contextengine import BudgetGuard
from contextengine.config.model import Config
from contextengine.core.redaction import MASK
from contextengine.models.tokens import Tiktoken
from contextengine.packing.policy import RISKS
from contextengine.retrieval.files.walking import read, walk
from contextengine.search.analyser import terms
from contextengine.search.bm25 import Bm25
from contextengine.search.fusion import best

ARCHIVES = peers.TOOLS / "repos"
BUDGETS = (8_000, 30_000)
PRESENT = 0.9
NAMED_PACKAGES = Path(__file__).with_name("named_packages.txt")
LONG_FUNCTION = 60


def archive(package, hashes):
    """pip runs a source archive's setup script to read its metadata, so it is given the hashes to check first."""
    registry, _, spec = package.partition(":")
    name, version = re.split("==|(?<=.)@", spec)
    stem = re.sub(r"[-_./]", "[-_.]", name.lstrip("@"))
    file = next(ARCHIVES / file for file in hashes if re.match(rf"(?i){stem}[-_]{re.escape(version)}(\.t|_all)", file))
    if not file.exists():
        ARCHIVES.mkdir(parents=True, exist_ok=True)
        if registry == "npm":
            command = ["npm", "pack", "--ignore-scripts", "--silent", "--no-update-notifier", spec]
        elif registry == "debian":
            command = ["apt-get", "download", "-q", f"{name}={version}"]
        else:
            (ARCHIVES / "wanted.txt").write_text(f"{spec} --hash=sha256:{hashes[file.name]}\n")
            source_only = ["--no-deps", "--no-binary", name]
            command = [sys.executable, "-m", "pip", "download", "-q", *source_only, "-r", "wanted.txt"]
        subprocess.run(command, cwd=ARCHIVES, env=peers.environment(), stdout=sys.stderr, check=True)
    if hashlib.sha256(file.read_bytes()).hexdigest() != hashes[file.name]:
        sys.exit(f"{file} does not have the hash that is listed for it. Delete it and run this again.")
    return file


def unpacked(file, folder):
    """A copy for each program, since redcon writes into the repository."""
    if file.suffix == ".deb":
        subprocess.run(["dpkg-deb", "--extract", file, folder], check=True)
    else:
        with tarfile.open(file) as tar:
            tar.extractall(folder, filter="data")
    return next(Path(folder).iterdir())


def edited_lines(root, symbol):
    path, _, name = symbol.partition(":")
    text = read(root, path)
    node = ast.parse(text)
    for part in name.split("."):
        inner = (found for found in ast.walk(node) if found is not node and hasattr(found, "body"))
        node = next(found for found in inner if getattr(found, "name", "") == part)
    return path, [line.strip() for line in text.split("\n")[node.lineno - 1 : node.end_lineno] if line.strip()]


def ours(root, scratch):
    guard = BudgetGuard(config=Config(data_dir=scratch / "data"))

    def pack(task, budget):
        run = guard.pack_context(task, root, max_tokens=budget)
        return run["files_included"], run["compressed_context"], run["quality_risk"]

    return pack


def plain_bm25(root, count):
    """Whole files, best first, for as long as they fit."""
    texts = {entry.path: text for entry in walk(root) if (text := read(root, entry.path))}
    paths, index = list(texts), Bm25([terms(text) for text in texts.values()])
    cost = cache(lambda path: count(texts[path]) + 1)

    def pack(task, budget):
        ranked, parts = [paths[place] for place in best(index.scores(terms(task)), 50)], []
        for path in ranked:
            if cost(path) <= budget:
                budget -= cost(path)
                parts.append({"path": path, "text": texts[path]})
        return ranked, parts, None

    return pack


def redcon(root, scratch, task, budget):
    command = [peers.program("redcon", "redcon"), *pack_arguments(task, root, budget)]
    run = json.loads(subprocess.check_output(command, cwd=scratch, env=peers.environment()))
    return run["files_included"], run["compressed_context"], None


def pack_arguments(task, root, budget):
    return ["pack", task.lstrip("-"), "--repo", root, "--max-tokens", str(budget), "--json"]


def score(pack, task, root, count):
    functions, scores = [edited_lines(root, symbol) for symbol in task["symbols"]], {}
    for budget in BUDGETS:
        ranked, parts, risk = pack(task["task"], budget)
        shown = defaultdict(set)
        for part in parts:
            shown[part["path"]].update(line.strip() for line in part["text"].split("\n"))
        packed = [sum(line in shown[path] for line in lines) >= PRESENT * len(lines) for path, lines in functions]
        scores.setdefault("top 5", bool(set(ranked[:5]) & set(task["relevant"])))
        if packed:
            scores[f"any {budget}"], scores[f"all {budget}"] = any(packed), all(packed)
        if risk:
            included = {part["path"] for part in parts}
            scores[f"risk {budget}"] = risk["level"], any(packed) if packed else bool(included & set(task["relevant"]))
        scores[f"over {budget}"] = count("\n".join(part["text"] for part in parts)) > budget
    return scores


def quality(tasks, archives, sample, only_sample):
    count, rows = Tiktoken().count, defaultdict(list)
    for package, file in archives.items():
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            root = unpacked(file, scratch / "ours")
            packers = {"contextengine": ours(root, scratch), "plain BM25": plain_bm25(root, count)}
            peer = partial(redcon, unpacked(file, scratch / "theirs"), scratch) if sample else None
            own = [task for task in tasks if task["package"] == package]
            sampled = own[:: max(len(own) // sample, 1)][:sample] if sample else []
            for task in sampled if only_sample else own:
                for name, pack in (packers | ({"redcon": peer} if task in sampled else {})).items():
                    groups = [] if name == "redcon" or only_sample else ["all", package]
                    scores = score(pack, task, root, count)
                    for group in groups + ["sample"] * (task in sampled):
                        rows[group, name].append(scores)
    columns = ["top 5", *(f"{kind} {budget}" for kind in ("any", "all", "over") for budget in BUDGETS)]
    print("% of tasks: a right file in the top 5; any and all of the edited functions packed; the pack over budget")
    print(f"{'':38}{'tasks':>6}" + "".join(f"{column:>11}" for column in columns))
    for (group, name), scored in sorted(rows.items()):
        values = ([scores[column] for scores in scored if column in scores] for column in columns)
        cells = "".join(f"{100 * statistics.mean(found):11.1f}" if found else f"{'':11}" for found in values)
        print(f"{group:22}{name:16}{len(scored):6}{cells}")
    print("Packs at each risk, and how many of them missed: they hold no edited function or, if none is labelled, file")
    for budget in BUDGETS:
        seen = Counter(scores[f"risk {budget}"] for scores in rows["sample" if only_sample else "all", "contextengine"])
        cells = (f"{level} {seen[level, True] + seen[level, False]}, missed {seen[level, False]}" for level in RISKS)
        print(f"{budget:6}   {'   '.join(cells)}")


def is_whole(function, parts):
    """Every line is there, in order. A line in which a secret was masked stands for any."""
    shown = [line for part in parts if part["path"] == function.path for line in part["text"].split("\n")]
    runs = (shown[start : start + len(function.lines)] for start in range(len(shown) - len(function.lines) + 1))
    return any(all(own == line or MASK in own for own, line in zip(run, function.lines, strict=True)) for run in runs)


def named(seed):
    count, rows = Tiktoken().count, defaultdict(list)
    for row in NAMED_PACKAGES.read_text().splitlines()[1:]:
        language, package, file, digest = row.split()
        with tempfile.TemporaryDirectory() as folder:
            root = unpacked(archive(package, {file: digest}), Path(folder) / "ours")
            own, plain = ours(root, Path(folder)), plain_bm25(root, count)
            for task, function in named_functions.tasks(root, language, seed):
                _, parts, risk = own(task, BUDGETS[0])
                whole = is_whole(function, parts)
                if not whole:
                    print(
                        f"Not whole: {task} ({function.path}). Risk: {risk['level']}. {risk['reason']}", file=sys.stderr
                    )
                scores = {
                    "tasks": 1,
                    "long": len(function.lines) >= LONG_FUNCTION,
                    "whole": whole,
                    "plain BM25": is_whole(function, plain(task, BUDGETS[0])[1]),
                    "not, said so": not whole and risk["level"] != "low" and function.name in risk["reason"],
                    "whole, high": whole and risk["level"] == "high",
                }
                rows[language].append(scores)
    print(f"Tasks that name a function, at {BUDGETS[0]:,} tokens; a long one has {LONG_FUNCTION} lines or more")
    print(f"{'':8}" + "".join(f"{column:>14}" for column in scores))
    for language, scored in rows.items():
        print(f"{language:8}" + "".join(f"{sum(row[column] for row in scored):14}" for column in scores))


def timed(command, **options):
    """Wall and CPU seconds, the process's children included."""
    before, began = os.times(), time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, **options)
    after = os.times()
    return time.perf_counter() - began, sum(after[2:4]) - sum(before[2:4])


def speed(tasks, archives, rounds):
    package = max(archives, key=lambda name: archives[name].stat().st_size)
    asked = [task["task"] for task in tasks if task["package"] == package]
    times = defaultdict(list)
    for turn in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            (scratch / "config.json").write_text('{"mcpServers": {}}')
            places = ["--config", scratch / "config.json", "--data-dir", scratch / "data"]
            programs = {
                "contextengine": ([sys.executable, "-m", "contextengine"], places, os.environ),
                "redcon": ([peers.program("redcon", "redcon")], [], peers.environment()),
            }
            roots = {name: unpacked(archives[package], scratch / name / "copy") for name in programs}
            for step, state in enumerate(["cold", "warm", "warm", "warm"]):
                task = asked[(4 * turn + step) % len(asked)]
                for name, (program, flags, environment) in programs.items():
                    command = [*program, *pack_arguments(task, roots[name], BUDGETS[-1]), *flags]
                    times[state, name].append(timed(command, cwd=scratch / name, env=environment))
    print(f"{package}, beside redcon {peers.version('redcon')}; medians, in seconds")
    for state in ("cold", "warm"):
        for place, clock in enumerate(("wall", "CPU")):
            own, peer = (statistics.median(pair[place] for pair in times[state, name]) for name in programs)
            print(f"{state} {clock:5} contextengine {own:6.2f}   redcon {peer:6.2f}   ratio {own / peer:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--named", action="store_true")
    parser.add_argument("--seed", type=int, default=named_functions.SEED, help="chooses the named functions")
    parser.add_argument("--sample", type=int, default=4, help="tasks of each repository that redcon is given")
    parser.add_argument("--only-sample", action="store_true")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.named:
        named(arguments.seed)
        return
    if not arguments.data:
        parser.error("give the folder of tasks, or --named")
    tasks = [json.loads(line) for line in (arguments.data / "tasks.jsonl").read_text(encoding="utf-8").splitlines()]
    hashes = dict(line.split()[::-1] for line in (arguments.data / "archives.sha256").read_text().splitlines())
    archives = {package: archive(package, hashes) for package in sorted({task["package"] for task in tasks})}
    if arguments.speed:
        speed(tasks, archives, arguments.rounds)
    else:
        quality(tasks, archives, arguments.sample, arguments.only_sample)


if __name__ == "__main__":
    main()
