"""Fusing a simulated crowd's labels beside crowd-kit.

Run by itself, it prints the time and peak memory of the largest jobs.
"""

import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from timing import Case, Race

import priorly as pr


def crowd(items, sources, labels, difficulty=0.0, each=5):
    """Each item gets a few answers. With `difficulty`, items vary in how hard they are, so errors are correlated."""
    rng = np.random.default_rng(0)
    item = rng.permutation(np.repeat(np.arange(items), each))
    source, truth = rng.integers(sources, size=len(item)), rng.integers(labels, size=items)[item]
    skill = rng.normal(1.2, 0.6, sources)[source] + rng.normal(0, difficulty, items)[item]
    right = rng.logistic(size=len(item)) < skill
    answer = np.where(right, truth, (truth + rng.integers(1, labels, len(item))) % labels)
    return pd.DataFrame({"item": item, "source": source, "answer": answer})


def race(method, difficulty):
    """crowd-kit gets 20 rounds, and Priorly runs until it has converged."""
    from crowdkit.aggregation import DawidSkene

    answers = crowd(60_000, 300, 4, difficulty)
    renamed = answers.set_axis(["task", "worker", "label"], axis=1)

    def shares(labels):
        return [np.bincount(labels) / len(labels)]

    def ours():
        frame = pr.fuse(answers, method=method).to_frame()
        return [frame["probability"].to_numpy()] if method == "dawid-skene" else shares(frame["answer"])

    def with_crowd_kit():
        fitted = DawidSkene(n_iter=20, tol=-np.inf).fit(renamed)
        chances = fitted.probas_.sort_index().to_numpy()
        return [chances.max(axis=1)] if method == "dawid-skene" else shares(fitted.labels_)

    return Race(ours, {"crowd-kit": with_crowd_kit}, tolerance=0.02, rounds=2)


def default():
    return {"independent errors": race("auto", 0), "items of varied difficulty": race("auto", 1.5)}


CASES = [
    Case("Dawid-Skene, 300,000 answers, 4 labels", 10, 40, partial(race, "dawid-skene", 0)),
    Case("Default `fuse`, 300,000 answers, 4 labels", 1, 5, default),
]

LARGE = {
    "10,000,000 answers, 50,000 sources, 4 labels": (2_000_000, 50_000, 4),
    "The same, with items of varied difficulty": (2_000_000, 50_000, 4, 1.5),
    "1,000,000 answers, 5,000 sources, 1,000 labels": (200_000, 5_000, 1000),
}


def print_large():
    pr.fuse(crowd(1000, 10, 4))
    print("| Work | Time | Input | Peak memory beyond it |\n|---|---|---|---|")
    for name, sizes in LARGE.items():
        answers = crowd(*sizes)
        tracemalloc.start()
        start = time.perf_counter()
        pr.fuse(answers).to_frame()
        seconds, (_, peak) = time.perf_counter() - start, tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"| {name} | {seconds:.1f} s | {answers.memory_usage().sum() / 1e6:.0f} MB | {peak / 1e6:.0f} MB |")


if __name__ == "__main__":
    print_large()
