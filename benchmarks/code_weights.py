"""Fits the code ranker's weights, and reports what such a fit scores on each repository that it left out.

    python benchmarks/code_weights.py DATA/repos

Files are fitted first. A chunk's features include its file's score under the shipped weights, so after changing
those, run this again for the chunks'. Check the packs with repos.py.
"""

import argparse
import json
import tempfile
from pathlib import Path

import fitting
import numpy as np
from repos import archive, unpacked

from contextengine.retrieval.code.index.indexing import refreshed
from contextengine.retrieval.code.rank.features import features_of
from contextengine.retrieval.code.rank.ranking import CHUNK_WEIGHTS, FILE_WEIGHTS, file_scores
from contextengine.search.fusion import best

CANDIDATES = 300
TOP_FILES = 5
TOP_CHUNKS = 25  # about what 8,000 tokens hold


def example(suite, features, names, needs):
    """The needed rows, and as their rivals those with the most evidence of any kind."""
    table = np.column_stack([features[name] for name in names])
    rows = sorted({*best(table.sum(axis=1), CANDIDATES), *(row for need in needs for row in need)})
    return fitting.Example(suite, table[rows], [[rows.index(row) for row in need] for need in needs])


def chunks_of(index, symbol):
    """The chunks of `path:Class.method`. A function that is inside another is in that one's chunks."""
    path, _, name = symbol.partition(":")
    chunks = index.chunks_of(index.paths.index(path))
    while name and not (found := [chunk for chunk in chunks if index.names[chunk] == name]):
        name = name.rpartition(".")[0]
    return found


def examples(data):
    """Those for files, and those for chunks."""
    tasks = [json.loads(line) for line in (data / "tasks.jsonl").read_text(encoding="utf-8").splitlines()]
    hashes = dict(line.split()[::-1] for line in (data / "archives.sha256").read_text().splitlines())
    files, chunks = [], []
    for package in sorted({task["package"] for task in tasks}):
        with tempfile.TemporaryDirectory() as folder:
            root = unpacked(archive(package, hashes), Path(folder, "source"))
            index, _ = refreshed(root, Path(folder, "data"))
        for task in (task for task in tasks if task["package"] == package):
            features = features_of(index, task["task"], {})
            needs = [[index.paths.index(path)] for path in task["relevant"]]
            files.append(example(package, features.files, FILE_WEIGHTS, needs))
            if needs := [chunks_of(index, symbol) for symbol in task["symbols"]]:
                with_file = features.chunks | {"file": file_scores(features)[index.owners]}
                chunks.append(example(package, with_file, CHUNK_WEIGHTS, needs))
    return files, chunks


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    files, chunks = examples(parser.parse_args().data)
    print("Files\n")
    fitting.report(files, FILE_WEIGHTS, TOP_FILES)
    print("\nChunks\n")
    fitting.report(chunks, CHUNK_WEIGHTS, TOP_CHUNKS)


if __name__ == "__main__":
    main()
