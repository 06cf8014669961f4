"""Simulated sensor logs. Each trouble changes a log in place, so that they can be combined. Jitter has an sd of 1."""

from dataclasses import dataclass

import numpy as np
from scipy import signal


@dataclass
class Simulated:
    time: np.ndarray
    truth: np.ndarray
    error: np.ndarray
    sound: np.ndarray  # the rows that are no glitch
    readings: np.ndarray = None

    def table(self):
        return {"t": self.time, "y": self.readings}


def simulated(seed, *troubles, rows=600):
    rng = np.random.default_rng(seed)
    truth = np.cumsum(0.3 + np.cumsum(rng.normal(0, 0.02, rows)))
    log = Simulated(np.arange(float(rows)), truth, rng.normal(size=rows), np.ones(rows, bool))
    for trouble in (each for each in OF_THE_WORLD if each in troubles):
        trouble(log, rng)
    log.readings = log.truth + log.error
    for trouble in (each for each in OF_THE_RECORD if each in troubles):
        trouble(log, rng)
    return log


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def manoeuvres(log, rng):
    log.truth += np.cumsum(np.repeat(rng.choice([-4.0, 0, 0, 5], len(log.truth) // 75 + 1), 75)[: len(log.truth)])


def jump(log, rng):
    log.truth[len(log.truth) * 2 // 3 :] += 40


def persistent_error(log, rng):
    log.error = 0.7 * log.error + signal.lfilter([0.3], [1, -0.9], rng.normal(size=len(log.error)))


def changing_noise(log, rng):
    log.error[len(log.error) // 4 : len(log.error) // 2] *= 4


def glitches(log, rng):
    wild = rng.random(len(log.error)) < 0.03
    wild[rng.integers(2)] = True
    log.error[wild] += rng.choice([-1, 1], wild.sum()) * 10 ** rng.uniform(1.7, 4, wild.sum())
    log.sound &= ~wild


def burst(log, rng):
    rows = slice(len(log.error) // 6, len(log.error) // 6 + 6)
    log.error[rows] += 500
    log.sound[rows] = False


def rounding(log, rng):
    log.readings = 2 * (log.readings / 2).round()


def dropouts(log, rng):
    log.readings[rng.random(len(log.readings)) < 0.2] = np.nan


OF_THE_WORLD = (manoeuvres, jump, persistent_error, changing_noise, glitches, burst)
OF_THE_RECORD = (rounding, dropouts)
TROUBLES = OF_THE_WORLD + OF_THE_RECORD
