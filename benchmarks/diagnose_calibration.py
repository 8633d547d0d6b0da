"""How often `diagnose` and "R-hat above 1.1" raise an alarm, on right imputers and with passive feedback.

    python benchmarks/diagnose_calibration.py --cache diagnose-runs

Needs the `test` extra. The tests' constants were chosen on seeds below 1,000, so report only on later ones.
"""

import argparse
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
from diagnose_runs import FEEDBACK, HAND_WRITTEN, LIBRARIES

from auditor.convergence import traces, verdicts
from auditor.convergence.run import Imputations

LENGTHS = (5, 10, 20)


def load_or_simulate_run(name: str, seed: int, cache: Path) -> Imputations:
    path = cache / f"{name}-{seed}.pickle"
    if not path.exists():
        path.write_bytes(pickle.dumps((LIBRARIES | HAND_WRITTEN | FEEDBACK)[name](seed).build_imputations()))
    return pickle.loads(path.read_bytes())


def truncate_run(run: Imputations, length: int) -> Imputations:
    columns = {
        name: replace(column, imputed=column.imputed[:, :length]) for name, column in run.columns.items()
    }
    return Imputations(run.chains, run.iterations[:length], columns)


def detect_alarms(run: Imputations) -> tuple[bool, bool]:
    """Return whether `diagnose` and R-hat raise an alarm. R-hat is applied only to the means, which favours
    it.
    """
    judgements = verdicts.judge_variables(traces.summarise_imputations(run), run).values()
    return (
        any(judgement.verdict.is_fault for judgement in judgements),
        any(judgement.mixing[0].rhat > 1.1 for judgement in judgements if judgement.mixing),
    )


def format_row(name: str, results: np.ndarray) -> str:
    counts = results.sum(axis=0).T.ravel()
    return (
        f"| {name} | {len(results)} | " + " | ".join(f"{count / len(results):.1%}" for count in counts) + " |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--cache", type=Path, required=True, help="a private directory for the simulated runs"
    )
    parser.add_argument("--first-seed", type=int, default=50_000)
    parser.add_argument("--library-runs", type=int, default=80, help="runs of each library")
    parser.add_argument("--runs", type=int, default=200, help="runs of each hand-written imputer")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)

    headings = [f"{rule}, {length}" for rule in ("diagnose", "R-hat") for length in LENGTHS]
    print("| Imputer | Runs | " + " | ".join(headings) + " |\n" + "| --- " * (2 + len(headings)) + "|")
    first_seed = args.first_seed
    for group_name, imputers, run_count in (
        ("All libraries", LIBRARIES, args.library_runs),
        ("All hand-written", HAND_WRITTEN, args.runs),
        ("All with feedback", FEEDBACK, args.runs),
    ):
        results = []
        for name in imputers:
            runs = (
                load_or_simulate_run(name, seed, args.cache)
                for seed in range(first_seed, first_seed + run_count)
            )
            results.append(
                np.array([[detect_alarms(truncate_run(run, length)) for length in LENGTHS] for run in runs])
            )
            print(format_row(name, results[-1]), flush=True)
        print(format_row(f"**{group_name}**", np.concatenate(results)))


if __name__ == "__main__":
    main()
