"""Confirms a label by plain simulation, without the verifier: chains from the target must still follow it."""

from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
from scipy import special, stats

import auditor

from .vectors import FOUR, FOUR_MEAN, FOUR_PRECISION, TEN, TEN_MEAN, TEN_PRECISION

CHAIN_COUNT, STEP_COUNT = 9_000, 3
# The starts of each model, by its id and their number.
STARTS = {}
# About 100 statistics of 100 updates each stay below this when the labels are correct.
CRITICAL_Z = 4.5
# Above this, the simulation is repeated with five times the chains.
BORDERLINE_Z = 3


def list_parts(support):
    parts = support.components if isinstance(support, auditor.Product) else [support]
    return [
        part if isinstance(part, auditor.Interval) else list(getattr(part, "values", part)) for part in parts
    ]


def build_record(model, record, x):
    return record | {name: function(x, record) for name, function in model.passive.items()}


def draw_from_target(model, record, count, rng):
    """Draw from a closed form or else from a fine grid, on the log or logit scale of bounded components."""
    for normal, mean, precision in ((FOUR, FOUR_MEAN, FOUR_PRECISION), (TEN, TEN_MEAN, TEN_PRECISION)):
        if model is normal:
            return list(map(tuple, rng.multivariate_normal(mean, np.linalg.inv(precision), count).tolist()))
    parts, is_vector = list_parts(model.support), isinstance(model.support, auditor.Product)
    edges = np.linspace(-7, 7, 281 if is_vector else 2_001)

    def transform_edges(part, value):
        return value if part.low < 0 else special.expit(value) if part.high == 1 else np.exp(value)

    axes = [
        list(zip(transform_edges(part, edges[:-1]), transform_edges(part, edges[1:]), strict=True))
        if isinstance(part, auditor.Interval)
        else part
        for part in parts
    ]
    cells = list(product(*axes))

    def select_point(cell, fractions):
        x = tuple(
            float(c[0] + f * (c[1] - c[0])) if isinstance(c, tuple) else c
            for c, f in zip(cell, fractions, strict=False)
        )
        return x if is_vector else x[0]

    def compute_log_mass(cell):
        x = select_point(cell, (0.5, 0.5))
        volume = np.prod([c[1] - c[0] for c in cell if isinstance(c, tuple)])
        return model.compute_log_target(x, build_record(model, record, x)) + np.log(volume)

    indices = rng.choice(len(cells), count, p=special.softmax(list(map(compute_log_mass, cells))))
    return [select_point(cells[index], rng.random(2)) for index in indices]


def step_chains(case, records, states, rng):
    """Update one state for each of `records`. Return the new states, and whether every passive is current."""
    model = case.model
    records = [build_record(model, record, x) for record, x in zip(records, states, strict=True)]
    if model.column is None:
        ends = [case.update(x, record, rng) for x, record in zip(states, records, strict=True)]
        ends = [tuple(x.tolist() if isinstance(x, np.ndarray) else x) for x in ends]
    else:
        frame = pd.DataFrame(records)
        frame[model.column] = states
        result = case.update(frame, rng)
        result = frame if result is None else result
        if isinstance(result, pd.DataFrame):
            records, result = result.sort_index().to_dict("records"), result.sort_index()[model.column]
        ends = [tuple(x) if isinstance(x, list) else x for x in np.asarray(result).tolist()]
    stored = [
        (record[name], function(x, record))
        for name, function in model.passive.items()
        for x, record in zip(ends, records, strict=True)
    ]
    return ends, not stored or np.allclose(*np.transpose(stored))


def is_separated(parts, starts, ends):
    """Return whether chains never change a component, never change its sign, or never enter one
    of its levels.
    """
    for part, start, end in zip(parts, starts, ends, strict=True):
        if isinstance(part, auditor.Interval):
            if np.all(start == end) or (np.ptp(np.sign(start)) and np.all(np.sign(start) == np.sign(end))):
                return True
        elif set(end[start != end]) != set(start):
            return True
    return False


def measure_drift(case):
    """Return the largest z statistic for a change in a moment of the ranks, or infinity for a
    direct fault.
    """
    drift = simulate_chains(case, CHAIN_COUNT)
    return simulate_chains(case, 5 * CHAIN_COUNT) if BORDERLINE_Z < drift <= CRITICAL_Z else drift


def simulate_chains(case, chain_count):
    rng, model, parts = np.random.default_rng(0), case.model, list_parts(case.model.support)
    records = model.records.to_dict("records") if model.column else list(model.records)
    count = chain_count // len(records)
    if (id(model), count) not in STARTS:
        STARTS[id(model), count] = [
            x for record in records for x in draw_from_target(model, record, count, np.random.default_rng(1))
        ]
    states = starts = STARTS[id(model), count]
    for _ in range(STEP_COUNT):
        states, is_current = step_chains(
            case, [record for record in records for _ in range(count)], states, rng
        )
        if not is_current:
            return np.inf
    rows = [x if isinstance(x, tuple) else (x,) for x in (*starts, *states)]
    columns = [
        [x if isinstance(part, auditor.Interval) else part.index(x) for x in column]
        for part, column in zip(parts, zip(*rows, strict=True), strict=True)
    ]
    values = np.reshape(columns, (len(parts), 2, len(records), count))
    if is_separated(parts, *values.reshape(len(parts), 2, -1).swapaxes(0, 1)):
        return np.inf
    largest = 0.0
    for by_record in np.moveaxis(values, 2, 0):
        ranks = [stats.rankdata(pair).reshape(2, -1) / (2 * count) - 0.5 for pair in by_record]
        for start, end in (*ranks, *(a * b for a, b in combinations_with_replacement(ranks, 2))):
            largest = max(largest, abs((end - start).sum()) / np.sqrt(((end - start) ** 2).sum() + 1e-9))
    return largest
