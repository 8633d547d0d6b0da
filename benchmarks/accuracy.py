"""Measures the recall and false alarms of `auditor check`, per family.

    python -m benchmarks.accuracy [DIRECTORY ...] [--part labelled rewritten planted] [--match TEXT]
                                  [--run-all] [--save DIRECTORY]

A directory contains `labels.tsv` (columns `pair` and `family`) and, for each pair, a directory with
`faulty` and `right` as scripts, notebooks or projects that start at `main.py`. The default is `fixtures/`.
**It runs these scripts**, so give it only code that you trust.

- labelled: the scripts as they are. A fault is found if any finding is of its family. Any finding on a right
  script is a false alarm.
- rewritten: each script after each rewrite that applies to it. One whose findings changed is run, and is left
  out if it does not print its original's numbers. `--run-all` runs every one.
- planted: right scripts with no finding, each with one injected fault. A mutant is left out if it crashes or
  prints its original's numbers. Mutants of one script are not independent cases.
"""

import argparse
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path

from auditor.check import check
from benchmarks.rewrites import datasets, execution, mutations
from benchmarks.rewrites.catalog import REWRITES
from benchmarks.rewrites.syntax import normalize_script

PARTS = ("labelled", "rewritten", "planted")


class ScriptUnderTest:
    """A script, checked and run at most once."""

    def __init__(self, name, script):
        self.name, self.script = name, script

    @cached_property
    def report(self):
        with execution.create_temporary_script(self.script) as directory:
            return check([directory])

    @property
    def findings(self):
        """Without lines or counts: inlining repeats a fault, and extraction moves it."""
        return {(item.code, item.severity) for item in self.report.findings}

    @property
    def verdict(self):
        found = [f"{code} {severity}" for code, severity in sorted(self.findings)]
        found += [f"failure: {item.message}" for item in self.report.failures]
        found += [f"not understood: {item.message}" for item in self.report.not_understood[:1]]
        return ", ".join(found) or "nothing"

    @cached_property
    def numbers(self):
        """The numbers that the script prints, or `None` if it raises."""
        try:
            return execution.run_script(self.script)
        except Exception:
            return None

    def has_same_output(self, other):
        return None not in (self.numbers, other.numbers) and execution.are_close(self.numbers, other.numbers)

    def compute_score(self, family, is_faulty):
        found = any(code[:-3] == family for code, _ in self.findings)
        return {
            "faulty": is_faulty,
            "found": is_faulty and found,
            "silently missed": is_faulty and self.verdict == "nothing",
            "right": not is_faulty,
            "false alarms": not is_faulty and bool(self.findings),
            "failures": bool(self.report.failures),
        }


class Scores:
    """Counts by family and by the change that was made."""

    def __init__(self, title, output_directory):
        self.families, self.changes = defaultdict(Counter), defaultdict(Counter)
        self.output_directory = output_directory
        print(f"\n{title}")

    def add_counts(self, family, change, counts):
        for row in (self.families[family], self.changes[change]):
            row.update({column: int(count) for column, count in counts.items()})

    def report_script(self, candidate, message):
        print(f"  {candidate.name}: {message}", flush=True)
        if self.output_directory:
            execution.write_script(candidate.script, self.output_directory / candidate.name)

    def print_table(self):
        total = Counter()
        for row in self.families.values():
            total.update(row)
        rows = [*sorted(self.families.items()), ("all", total)]
        rows += sorted(self.changes.items()) if len(self.changes) > 1 else []
        columns = [column for column in total if total[column] or column in ("false alarms", "failures")]
        print(f"\n{'':28}  recall", *columns, sep="  ")
        for name, row in rows:
            recall = f"{row['found'] / row['faulty']:.0%}" if row["faulty"] else "-"
            print(f"{name:28}  {recall:>6}", *(f"{row[item]:>{len(item)}}" for item in columns), sep="  ")


def score_labelled(case, original, scores, options):
    counts = original.compute_score(case.family, case.is_faulty)
    scores.add_counts(case.family, "", counts)
    if counts["found"] != case.is_faulty or counts["false alarms"] or counts["failures"]:
        scores.report_script(original, original.verdict)


def score_rewritten(case, original, scores, options):
    normalized = normalize_script(case.script)
    for name, rewrite in REWRITES.items():
        candidate = ScriptUnderTest(f"{case.name}/{name}", rewrite(case.script))
        if normalize_script(candidate.script) == normalized:
            continue
        changed = candidate.findings != original.findings or bool(candidate.report.failures)
        if (changed or options.run_all) and not candidate.has_same_output(original):
            scores.add_counts(case.family, name, {"left out": True})
            scores.report_script(candidate, "left out, as it does not print what its original prints")
            continue
        scores.add_counts(
            case.family, name, candidate.compute_score(case.family, case.is_faulty) | {"changed": changed}
        )
        if changed:
            scores.report_script(candidate, f"{original.verdict} -> {candidate.verdict}")


def score_mutants(case, original, scores, options):
    if case.is_faulty or original.findings:
        return
    for index, (name, family, script) in enumerate(mutations.generate_mutants(case.script)):
        candidate = ScriptUnderTest(f"{case.name}/{name}-{index}", script)
        if candidate.numbers is None or candidate.has_same_output(original):
            scores.add_counts(family, name, {"left out": True})
            continue
        counts = candidate.compute_score(family, is_faulty=True)
        scores.add_counts(
            family, name, {key: counts[key] for key in counts if key not in ("right", "false alarms")}
        )
        if not counts["found"]:
            scores.report_script(candidate, candidate.verdict)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--match", default="", help="only the scripts whose name contains this text")
    parser.add_argument("--run-all", action="store_true", help="run every rewritten script")
    parser.add_argument("--save", type=Path, help="write each script that is reported under this directory")
    options = parser.parse_args()
    for directory in options.directories:
        if not (directory / "labels.tsv").is_file():
            parser.error(f"{directory} has no labels.tsv")
    scorers = dict(zip(PARTS, (score_labelled, score_rewritten, score_mutants), strict=True))
    sets = {directory: datasets.read_pairs(directory) for directory in options.directories} or {
        "fixtures": datasets.read_fixtures()
    }
    for title, found in sets.items():
        cases = [
            (case, ScriptUnderTest(case.name, case.script)) for case in found if options.match in case.name
        ]
        for part in options.part:
            scores = Scores(f"{title}, {part}", options.save)
            for case, original in cases:
                scorers[part](case, original, scores, options)
            scores.print_table()


if __name__ == "__main__":
    main()
