"""Runs the examples of docs/diagnose.md."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pyreadstat

MANUAL = (Path(__file__).parents[2] / "docs/diagnose.md").read_text("utf-8")


def test_examples_run(synthetic, run_diagnose):
    sources = synthetic.generate_incomplete()

    def add_bmi(frame):
        return frame.assign(bmi=frame.wgt / (frame.hgt / 100) ** 2)

    def impute(_):
        imputed_data_sets.append(add_bmi(synthetic.impute_randomly(sources)))
        return imputed_data_sets[-1]

    imputed_data_sets, incomplete = [], add_bmi(sources)
    namespace = {"incomplete": incomplete, "initialize": pd.DataFrame.copy, "update": impute}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], namespace)
    assert namespace["diagnosis"].settled

    long = synthetic.stack_data_sets(incomplete, imputed_data_sets[19::20])
    long.to_csv("long.csv")
    trace = pd.read_csv("trace.csv").rename(
        columns={"variable": "Var1", "iteration": "Var2", "chain": "Var3"}
    )
    for file_name, summary, power in (("chainMean.csv", "mean", 1), ("chainVar.csv", "sd", 2)):
        rows = trace[trace.summary == summary]
        rows[["Var1", "Var2", "Var3"]].assign(Freq=rows.value**power).to_csv(file_name)
    imputed = long[long[".imp"] > 0].drop(columns=".id").rename(columns={".imp": "_Imputation_"})
    pyreadstat.write_xport(imputed, "imputed.xpt")
    pyreadstat.write_xport(incomplete, "incomplete.xpt")

    commands = re.findall(r"^auditor diagnose (.*)", MANUAL, re.MULTILINE)
    assert [run_diagnose(*shlex.split(command)).status for command in commands] == [0, 0, 0]
    assert "<svg" in Path("report.html").read_text("utf-8")
