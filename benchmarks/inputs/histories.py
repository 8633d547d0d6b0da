"""Writes one run's files into the working directory. Arguments: variables, chains, iterations, records."""

import sys

import numpy as np
import pandas as pd

variables, chains, iterations, records = map(int, sys.argv[1:])
rng = np.random.default_rng(9)
names = [f"v{number}" for number in range(variables)]

if iterations:
    levels = {
        "variable": names,
        "summary": ["mean", "sd"],
        "chain": range(1, chains + 1),
        "iteration": range(1, iterations + 1),
    }
    index = pd.MultiIndex.from_product(levels.values(), names=levels)
    pd.Series(rng.normal(5, 0.1, len(index)), index, name="value").to_csv("trace.csv")


def draw():
    numbers = pd.DataFrame(rng.gamma(4, 2, (records, variables)).round(2), columns=names)
    return numbers.assign(site=rng.choice(["north", "south", "east"], records))


if records:
    incomplete = draw().mask(rng.random((records, variables + 1)) < 0.15)
    sets = [incomplete, *(incomplete.fillna(draw()) for _ in range(chains))]
    stacked = pd.concat(sets, keys=range(chains + 1), names=[".imp", ".id"])
    stacked.assign(total=stacked["v0"] + stacked["v1"]).to_csv("long.csv", na_rep="NA", float_format="%.2f")
