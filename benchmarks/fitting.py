"""Fits a ranker's weights to labelled requests, and scores the fit on suites that it left out.

A candidate's score is the weighted sum of its features. The fit is a softmax regression: each needed candidate
should win against all that are not needed. Every suite counts alike, whatever its size.
"""

import statistics
from collections import Counter
from dataclasses import dataclass

import numpy as np

_RIDGE = 0.002
_NEWTON_STEPS = 12


@dataclass
class Example:
    """A request's candidates, one row each and one column for each feature."""

    suite: str
    features: np.ndarray
    needs: list[list[int]]
    """For each thing that the request needs, the rows that would do. Empty if no candidate would."""
    family: str = ""
    """Suites that share their requests or catalog have one family, and are left out together."""

    def __post_init__(self):
        self.family = self.family or self.suite


def fit(examples, used):
    """The weights, with zero for each feature that `used` marks False."""
    sizes = Counter(example.suite for example in examples)
    contests = []
    for example in examples:
        rows = example.features[:, used].astype(np.float64)
        rivals = np.delete(rows, [row for need in example.needs for row in need], axis=0)
        share = 1 / (len(sizes) * sizes[example.suite] * len(example.needs))
        contests += [(rows[need], rivals, share) for need in example.needs if need]
    weights = np.zeros(np.count_nonzero(used))
    for _ in range(_NEWTON_STEPS):
        slope, curve = _RIDGE * weights, _RIDGE * np.eye(len(weights))
        for right, rivals, share in contests:
            rows = np.concatenate([right, rivals])
            chances = _softmax(rows @ weights)
            mean = chances @ rows
            slope += share * (mean - _softmax(right @ weights) @ right)
            curve += share * ((rows.T * chances) @ rows - np.outer(mean, mean))
        step = np.linalg.solve(curve, slope)
        weights -= step / max(1, np.abs(step).max())
    full = np.zeros(len(used))
    full[used] = weights
    return full


def recalls(examples, weights, limit):
    """By suite, the mean share of a request's needs that its best `limit` candidates meet, in percent."""
    shares = {}
    for example in examples:
        top = set(np.argsort(-(example.features @ weights), kind="stable")[:limit].tolist())
        shares.setdefault(example.suite, []).append(statistics.mean(bool(top & set(need)) for need in example.needs))
    return {suite: 100 * statistics.mean(each) for suite, each in shares.items()}


def left_out(examples, used, limit):
    """Each suite's recall, with weights that were fitted to the other families."""
    found = {}
    for family in dict.fromkeys(example.family for example in examples):
        weights = fit([example for example in examples if example.family != family], used)
        found |= recalls([example for example in examples if example.family == family], weights, limit)
    return found


def report(examples, shipped, limit):
    """Prints the recall of the shipped weights and of fits, what each feature adds, and the weights to ship."""

    def show(label, found):
        print(
            f"| {label} |",
            " | ".join(f"{value:.1f}" for value in [*found.values(), statistics.mean(found.values())]),
            "|",
        )

    names = list(shipped)
    everything = np.ones(len(names), dtype=bool)
    as_shipped = recalls(examples, np.array(list(shipped.values())), limit)
    print(f"| Recall@{limit} |", " | ".join([*as_shipped, "Mean"]), "|")
    print("|---" * (len(as_shipped) + 2) + "|")
    show("As shipped", as_shipped)
    rows = {"Left out of the fit": everything} | {f"Left out, without `{n}`": np.array(names) != n for n in names}
    for label, used in rows.items():
        found = left_out(examples, used, limit)
        show(label, {suite: found[suite] for suite in as_shipped})
    fitted = fit(examples, everything)
    print("\nFitted to all:", ", ".join(f"{name}={weight:.2f}" for name, weight in zip(names, fitted, strict=True)))


def _softmax(scores):
    shifted = np.exp(scores - scores.max())
    return shifted / shifted.sum()
