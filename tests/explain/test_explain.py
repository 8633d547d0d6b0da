import math
import re
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from auditor.check import Check, Options
from auditor.cli.main import main
from auditor.explain.formulas import format_sum
from auditor.explain.run import build_explanation
from auditor.ir.builder import build_constant, build_input, build_node
from auditor.ir.context import open_analysis_context
from auditor.ir.evaluator import Evaluator
from auditor.ir.operations import Op
from auditor.model.algebra import Term

REPOSITORY = Path(__file__).parents[2]
FIXTURES = REPOSITORY / "fixtures"


def get_entry_rows(path, kind):
    """Return the texts of the rows, by entry title and row label."""
    explanation = build_explanation(Check([path], Options(importers=False)))
    assert not explanation.report.failures
    entries = {}
    for entry in explanation.entries:
        for row in entry.rows if entry.kind == kind else ():
            entries.setdefault(entry.title, {}).setdefault(row.label, []).append(row.text.replace("`", ""))
    return {title.replace("`", ""): rows for title, rows in entries.items()}


def get_update_rows(name):
    [rows] = get_entry_rows(FIXTURES / f"{name}.py", "update").values()
    return rows


def test_an_update_shows_its_factors_its_proposal_and_both_corrections():
    assert get_update_rows("MH001/right") == {
        "log covariate model": ["log log-normal(x | s=tau, scale=exp(mu))"],
        "log likelihood": ["log normal(y | beta[0] + beta[1]·x, sigma)"],
        "proposal": ["x′ = x·exp(ε), ε ~ normal(0, 0.5)"],
        "correction needed": ["log x′ − log x"],
        "correction found": ["log(x′) − log(x)"],
    }


@pytest.mark.parametrize(
    ("name", "needed", "actual"),
    [
        ("MH001/faulty", "log x′ − log x", "none"),
        ("MH001/right_symmetric", "none", "none"),
        (
            "MH002/faulty",
            "log q(x | x′) − log q(x′ | x)",
            "log gamma(x′ | a=10, scale=x/10) − log gamma(x | a=10, scale=x′/10)",
        ),
    ],
)
def test_the_correction_found_is_shown_as_the_code_has_it(name, needed, actual):
    rows = get_update_rows(name)
    assert (rows["correction needed"], rows["correction found"]) == ([needed], [actual])


def test_a_comparison_that_was_not_made_is_not_shown_as_a_match():
    rows = get_update_rows("MH009/faulty")
    assert "correction found" not in rows
    assert rows["correction"][0].startswith("not compared")


def test_each_kind_of_record_shows_its_own_likelihood(tmp_path):
    code = (FIXTURES / "LIK003/faulty.py").read_text("utf-8")
    term = "(log_hazard - time * np.exp(log_hazard))"
    (tmp_path / "a.py").write_text(code.replace(f"event * {term}", f"np.where(event == 1, {term}, 0)"))
    [rows] = get_entry_rows(tmp_path, "update").values()
    observed, censored = rows["log likelihood"]
    assert observed.endswith(": beta[1]·x − time·exp(beta[0] + beta[1]·x)")
    assert censored.endswith("is false: not in the ratio")


def test_a_derived_term_shows_its_definition_and_whether_it_is_refreshed():
    faulty, right = (
        get_entry_rows(FIXTURES / f"PAS001/{name}.py", "derived term")["pulse"]
        for name in ("faulty", "right")
    )
    assert faulty["definition"] == right["definition"] == ["sbp − dbp"]
    assert faulty["sources"] == ["sbp (imputed), dbp"]
    assert faulty["refreshed"] == ["no assignment computes it from the imputed values"]
    assert right["refreshed"] == ["from the imputed values"]


def test_a_term_with_two_definitions_is_shown_twice():
    definitions = {
        rows["definition"][0]
        for rows in get_entry_rows(FIXTURES / "TRF001/faulty.py", "derived term").values()
    }
    assert definitions == {"max(x − 22, 0)", "max(x − 25, 0)"}


def test_chained_equations_show_their_predictors_with_the_outcome_marked():
    faulty, right = (
        get_entry_rows(FIXTURES / f"LIK006/{name}.py", "imputation model") for name in ("faulty", "right")
    )
    assert faulty.keys() == right.keys() == {"x", "z"}
    assert (faulty["x"]["predictors"], faulty["x"]["outcome"]) == (["z"], ["y: not used to impute"])
    assert right["x"]["predictors"] == ["z, y (outcome)"]
    assert right["x"]["scheme"][0].startswith("MICE:")


def test_a_sampler_on_all_rows_is_not_called_mice():
    rows = get_entry_rows(FIXTURES / "MH001/right.py", "imputation model")["x"]
    assert rows["scheme"][0].startswith("Gibbs-type")
    assert (rows["outcome"], rows["cycles"]) == (["y: in the acceptance test"], ["200"])


def test_a_function_is_shown_once_as_its_caller_uses_it(tmp_path):
    head, loop = (FIXTURES / "MH001/right.py").read_text("utf-8").split("slopes = []")
    (tmp_path / "chain.py").write_text(f"{head}def run(y):\n{textwrap.indent('slopes = []' + loop, '    ')}")
    (tmp_path / "main.py").write_text("import chain\n\noutcome = chain.y + 1\nchain.run(outcome)\n")
    [rows] = get_entry_rows(tmp_path, "update").values()
    assert rows["log likelihood"] == ["log normal(outcome | beta[0] + beta[1]·x, sigma)"]


def test_the_example_of_every_rule_is_explained():
    explanation = build_explanation(Check(sorted(FIXTURES.glob("*/faulty.py")), Options(importers=False)))
    assert not explanation.report.failures
    assert {finding.span.path for finding in explanation.report.findings} <= {
        entry.span.path for entry in explanation.entries
    }


def test_the_status_is_that_of_check_and_bad_files_are_named(tmp_path, capsys):
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "plain.py").write_text("print(1)")
    paths = (
        FIXTURES / "MH001/right.py",
        FIXTURES / "MH001/faulty.py",
        tmp_path / "broken.py",
        tmp_path / "plain.py",
    )
    assert [main(["explain", str(path)]) for path in paths] == [0, 1, 2, 0]
    output = capsys.readouterr().out
    assert "error[MH001]" in output
    assert "broken.py: failed" in output
    assert "No update, derived term or imputation model was recognised." in output


@pytest.mark.parametrize("name", ["<img src=x>", "a`<b>`*c*", "[a](b)\\x1b[31m\x1b[31m"])
def test_a_column_name_stays_text(tmp_path, capsys, name):
    code = (FIXTURES / "PAS001/faulty_one_source.py").read_text("utf-8").replace('"pulse"', f'"{name}"')
    (tmp_path / "a.py").write_text(code)
    main(["explain", str(tmp_path / "a.py")])
    assert "\x1b" not in capsys.readouterr().out
    main(["explain", str(tmp_path / "a.py"), "--format", "markdown"])
    tags = set(re.findall(r"<(\w+)", MarkdownIt().render(capsys.readouterr().out)))
    assert tags == {"h1", "h2", "h3", "p", "ul", "li", "strong", "code"}


def test_the_documented_report_is_current(capsys, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    main(["explain", "fixtures/PAS003/right.py"])
    assert capsys.readouterr().out in Path("docs/explain.md").read_text("utf-8")


VARIABLES = {"a": 1.3, "b": 0.7, "c": 2.9}
EXPRESSIONS = st.recursive(
    st.sampled_from([*VARIABLES, 0, 1, -1, 2, 0.5, 11, 2.1]),
    lambda inner: (
        st.tuples(st.sampled_from([Op.ADD, Op.SUB, Op.MUL, Op.DIV]), inner, inner)
        | st.tuples(st.just(Op.NEG), inner)
        | st.tuples(st.just(Op.POW), inner, st.just(2))
    ),
    max_leaves=8,
)


def build_expression(tree, inputs):
    if isinstance(tree, tuple):
        return build_node(tree[0], *(build_expression(operand, inputs) for operand in tree[1:]))
    return inputs.get(tree) or build_constant(tree)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(EXPRESSIONS, EXPRESSIONS), min_size=1, max_size=3))
def test_a_printed_sum_has_the_value_of_its_terms(trees):
    with open_analysis_context():
        inputs = {name: build_input(name) for name in VARIABLES}
        terms = [Term(*(build_expression(tree, inputs) for tree in pair)) for pair in trees]
        text = format_sum(terms, lambda part: part.label)
        evaluator = Evaluator(0, {inputs[name]: value for name, value in VARIABLES.items()})
        values = [evaluator.evaluate_node(term.value) for term in terms]
    code = text.translate(str.maketrans({"−": "-", "·": "*", "²": "**2"}))
    try:
        printed = eval(code, dict(VARIABLES))
    except ZeroDivisionError:
        return
    # Numbers are printed to four significant digits.
    tolerance = 1e-3 * sum(map(abs, values)) + 1e-9
    assert not math.isfinite(sum(values)) or abs(printed - sum(values)) <= tolerance, text
