"""Simulated crowds, with the truth behind them."""

from typing import NamedTuple

import numpy as np
import polars as pl


class Crowd(NamedTuple):
    answers: pl.DataFrame
    truth: np.ndarray

    def score(self, consensus):
        """The share of right answers, and the share that the consensus claims."""
        frame = consensus.to_frame()
        return (frame["answer"].to_numpy() == self.truth).mean(), frame["probability"].mean()


def table(said, sources=None):
    """A row for each entry of an (items, answers) matrix."""
    item, place = np.indices(said.shape)
    source = place if sources is None else sources
    return pl.DataFrame({"item": item.ravel(), "source": source.ravel(), "answer": said.ravel()})


def garbled(rng, truth, accuracy, labels):
    shape = np.broadcast_shapes(truth.shape, np.shape(accuracy))
    return np.where(rng.random(shape) < accuracy, truth, (truth + rng.integers(1, labels, shape)) % labels)


def panel(items, accuracies, labels=2, seed=0, family=(), follows=0.8, prevalence=None):
    """Every source answers every item. Those in `family` mostly repeat one opinion, which is right 3 times in 4."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(labels, (items, 1), p=prevalence)
    said, opinion = garbled(rng, truth, np.array(accuracies), labels), garbled(rng, truth, 0.75, labels)
    repeats = np.isin(range(len(accuracies)), family) & (rng.random(said.shape) < follows)
    return Crowd(table(np.where(repeats, opinion, said)), truth[:, 0])


def workers(items, sources, each, labels, seed=0, clarity=3.0, misleading=0.0, habits=0.0):
    """A few of many sources answer each item. With `misleading`, an item looks more or less like each label to all."""
    rng = np.random.default_rng(seed)
    truth, who = rng.integers(labels, size=items), rng.random((items, sources)).argsort(axis=1)[:, :each]
    looks = clarity * np.eye(labels)[truth] + rng.normal(0, misleading, (items, labels))
    skill, habit = rng.lognormal(0, 0.4, sources), rng.normal(0, habits, (sources, labels))
    appeal = skill[who, None] * looks[:, None] + habit[who] + rng.gumbel(size=(items, each, labels))
    return Crowd(table(appeal.argmax(axis=2), who), truth)


def gauges(items, spreads, seed=0, shared=0.0):
    """Every gauge reads every item, with a bias of its own. The first three also share an error of sd `shared`."""
    rng = np.random.default_rng(seed)
    truth, bias = rng.normal(50, 10, (items, 1)), np.linspace(-2, 2, len(spreads))
    common = rng.normal(0, shared, (items, 1)) * (np.arange(len(spreads)) < 3)
    return Crowd(table(truth + common + rng.normal(bias, spreads, (items, len(spreads)))), truth[:, 0])
