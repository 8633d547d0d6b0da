"""Reads labelled scripts: the fixtures, and directories of faulty and correct pairs."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from auditor.prefilter.loader import load_module
from benchmarks.rewrites.syntax import MAIN

FIXTURES = Path(__file__).parents[2] / "fixtures"


class LabelledScript(NamedTuple):
    name: str
    # The family of the fault in this script or in its faulty counterpart.
    family: str
    is_faulty: bool
    script: dict[str, str]


def read_script(path):
    """Read a script, a notebook's code, or a directory that contains `main.py`."""
    if path.is_dir():
        return {file.name: file.read_text("utf-8") for file in sorted(path.glob("*.py"))}
    return {MAIN: load_module(path).file.text.code if path.suffix == ".ipynb" else path.read_text("utf-8")}


def read_fixtures():
    for path in sorted(FIXTURES.glob("*/*.py")):
        code = path.parent.name
        yield LabelledScript(
            f"{code}/{path.stem}", code[:-3], path.stem.startswith("faulty"), read_script(path)
        )


def read_pairs(directory):
    """Read `labels.tsv`, with columns `pair` and `family`, and each pair's `faulty` and `right` scripts."""
    with (directory / "labels.tsv").open(encoding="utf-8", newline="") as labels:
        rows = list(csv.DictReader(labels, delimiter="\t"))
    for pair, family in {row["pair"]: row["family"] for row in rows}.items():
        for path in sorted((directory / pair).iterdir()):
            if re.fullmatch(r"(faulty|right)(\.py|\.ipynb)?", path.name):
                yield LabelledScript(f"{pair}/{path.stem}", family, path.stem == "faulty", read_script(path))
