"""A formula down a table, beside the uncertainties package."""

import numpy as np
from timing import Case, Race
from uncertainties import unumpy

import priorly as pr


def down_a_table():
    rng, names = np.random.default_rng(0), ("mass", "volume", "tilt")
    table = {name: rng.uniform(0.5, 1, 100_000) for name in names}
    table |= {f"{name}_sd": rng.uniform(0.001, 0.01, 100_000) for name in names}

    def ours():
        result = pr.propagate_rows("mass / volume * cos(tilt)", table)
        return result.mean, result.sd

    def with_uncertainties():
        mass, volume, tilt = (unumpy.uarray(table[name], table[f"{name}_sd"]) for name in names)
        result = mass / volume * unumpy.cos(tilt)
        return unumpy.nominal_values(result), unumpy.std_devs(result)

    return Race(ours, {"uncertainties": with_uncertainties}, rounds=2)


CASES = [Case("`propagate_rows`, 3 inputs, 100,000 rows", 50, None, down_a_table)]
