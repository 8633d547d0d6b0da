import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from auditor.cli.main import main


class SyntheticData:
    """Seeded traces and completed data."""

    def __init__(self):
        self.rng = np.random.default_rng(20)

    def generate_chains(self, chain_count=5, iteration_count=20, autocorrelation=0.2):
        values = self.rng.normal(size=(chain_count, iteration_count))
        for index in range(1, iteration_count):
            values[:, index] = (
                autocorrelation * values[:, index - 1] + np.sqrt(1 - autocorrelation**2) * values[:, index]
            )
        return values

    def generate_complete(self, row_count=120):
        hgt, wgt = self.rng.normal(170, 9, row_count).round(1), self.rng.normal(72, 10, row_count).round(1)
        region = self.rng.choice(["north", "south", "None"], row_count)
        return pd.DataFrame(
            {"age": np.arange(row_count) % 60 + 20.0, "hgt": hgt, "wgt": wgt, "region": region}
        )

    def generate_incomplete(self, row_count=120):
        frame = self.generate_complete(row_count)
        for name in ("hgt", "wgt", "region"):
            frame[name] = frame[name].mask(self.rng.random(row_count) < 0.25)
        return frame

    def impute_randomly(self, incomplete):
        return incomplete.fillna(self.generate_complete(len(incomplete)))

    def generate_long(self):
        incomplete = self.generate_incomplete()
        return self.stack_data_sets(incomplete, [self.impute_randomly(incomplete) for _ in range(5)])

    @staticmethod
    def stack_data_sets(incomplete, completed):
        frames = [pd.DataFrame(data_set) for data_set in (incomplete, *completed)]
        return pd.concat(frames, keys=range(len(frames)), names=[".imp", ".id"]).reset_index()

    @staticmethod
    def build_tidy_trace(values, iterations=None, variable="x"):
        rows = [
            (variable, chain, iteration, value)
            for chain, chain_values in enumerate(values, start=1)
            for iteration, value in zip(
                iterations or range(1, len(chain_values) + 1), chain_values, strict=True
            )
        ]
        return pd.DataFrame(rows, columns=["variable", "chain", "iteration", "value"])


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def synthetic():
    return SyntheticData()


@pytest.fixture
def run_diagnose(tmp_path, monkeypatch, capsys):
    """Return a function that runs `auditor diagnose` in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        return CommandResult(main(["diagnose", *arguments]), *capsys.readouterr())

    return run_command
