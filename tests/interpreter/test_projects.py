"""Settings, headers, reachability and size limits, through `auditor check`."""

import pytest

from auditor.interpreter import interpreter

CHAINED_EQUATIONS = """\
import numpy as np
import pandas as pd
from sklearn.linear_model import BayesianRidge, LinearRegression

rng = np.random.default_rng()
data = pd.read_csv("cohort.csv")
{setup}
data["ratio"] = data["v1"] / data["v2"]
missing = data.isna()
for column in columns:
    data[column] = data[column].fillna(data[column].mean())
data["ratio"] = data["v1"] / data["v2"]
for _ in range(10):
    for column in columns:
        rows = missing[column]
        predictors = ["y", *(other for other in columns if other != column)]
        model = BayesianRidge().fit(data.loc[~rows, predictors], data.loc[~rows, column])
        mean, sd = model.predict(data.loc[rows, predictors], return_std=True)
        data.loc[rows, column] = rng.normal(mean, sd)
        if column in sources:
            data["ratio"] = data["v1"] / data["v2"]
LinearRegression().fit(data[["ratio"]], data["y"])
"""
# Each reads the name of one source of `ratio`. The other is always "v1".
SETTINGS = {
    "json": ("import json\nsource = json.load(open('s.json'))['source']", "s.json", '{"source": "NAME"}'),
    "toml": (
        "import tomllib, pathlib\npath = pathlib.Path(__file__).parent / 's.toml'\n"
        "source = tomllib.loads(path.read_text())['model']['source']",
        "s.toml",
        '[model]\nsource = "NAME"',
    ),
    "yaml": (
        "import yaml\nwith open('s.yml') as file:\n    source = yaml.safe_load(file)['sources'][0]",
        "s.yml",
        "sources: [NAME]",
    ),
    "ini": (
        "import configparser\nparser = configparser.ConfigParser()\nparser.read('s.ini')\n"
        "source = parser['model']['source']",
        "s.ini",
        "[model]\nsource = NAME",
    ),
    "header": ("source = pd.read_csv('s.csv').columns[1]", "s.csv", "id,NAME\n1,2\n"),
    "argparse": (
        "from options import parser\nsource = parser.parse_args().source",
        "options.py",
        "import argparse\nparser = argparse.ArgumentParser()\n"
        "parser.add_argument('--source', default='NAME')",
    ),
}
STALE_READ = [("main.py", "PAS001")]
# The proposal is multiplicative, and the ratio has no correction for it.
FAULTY_SAMPLER = """\
import numpy as np

def run_chain(x, rng):
    for _ in range(1000):
        proposed = x * np.exp(rng.normal())
        if np.log(rng.random()) < (x - 1) ** 2 - (proposed - 1) ** 2:
            x = proposed
    return x
"""


def build_script(setup):
    return CHAINED_EQUATIONS.format(setup=setup)


@pytest.mark.parametrize("kind", SETTINGS)
def test_setting_is_read_and_invalidates_the_cache(workspace, kind):
    code, file_name, content = SETTINGS[kind]
    workspace.write_files(
        {"main.py": build_script(f"{code}\ncolumns, sources = ['v1', 'v2'], ['v1', source]")}
    )
    for name, expected in (("v2", []), ("other", STALE_READ), ("v2", [])):
        workspace.write_files({file_name: content.replace("NAME", name)})
        assert workspace.get_findings("main.py") == expected


@pytest.mark.parametrize("content", [None, "{", b"\xff\xfe\x00", "[" * 100_000])
def test_unreadable_setting_is_unknown(workspace, content):
    code, file_name, _ = SETTINGS["json"]
    workspace.write_files(
        {"main.py": build_script(f"{code}\ncolumns, sources = ['v1', 'v2'], ['v1', source]")}
    )
    workspace.write_files({} if content is None else {file_name: content})
    assert workspace.get_findings("main.py") == []


@pytest.mark.parametrize(
    "columns", ["[f'v{index}' for index in range(300)]", "[name for name in data if name != 'y']"]
)
@pytest.mark.parametrize(("sources", "expected"), [("['v1', 'v2']", []), ("['v1']", STALE_READ)])
def test_special_column_among_300_is_visited(workspace, columns, sources, expected):
    header = ",".join(["y", *(f"v{index}" for index in range(300))])
    script = build_script(f"columns, sources = {columns}, {sources}")
    workspace.write_files({"main.py": script, "cohort.csv": header + "\n"})
    assert workspace.get_findings("main.py") == expected
    assert not workspace.get_report("main.py")["not_understood"]


def test_outdated_header_is_ignored(workspace):
    script = build_script("columns, sources = ['v1', 'v2'], ['v1']")
    workspace.write_files({"main.py": script, "cohort.csv": "id,y\n"})
    assert workspace.get_findings("main.py") == STALE_READ


@pytest.mark.parametrize(
    "caller",
    [
        "import sys\nif len(sys.argv) > 1:\n    run_chain(1.0, np.random.default_rng())",
        "try:\n    print(1)\nexcept OSError:\n    run_chain(1.0, np.random.default_rng())",
        "import unknown_package\nunknown_package.run(run_chain)",
        "def main(method='exact'):\n    if method == 'chain':\n        run_chain(1.0, np.random)\nmain()",
    ],
)
def test_sampler_is_reached(workspace, caller):
    workspace.write_files({"main.py": FAULTY_SAMPLER + caller})
    assert workspace.get_findings("main.py") == [("main.py", "MH001")]


def test_truncated_function_does_not_hide_its_callee(workspace, monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_STEPS", 0)
    expensive = "    total = sum(a * b * c for a in D for b in D for c in D)\n" * 3
    main = f"D = {[*range(8)]}\ndef main(rng):\n{expensive}    run_chain(total, rng)\nmain(np.random)\n"
    workspace.write_files({"main.py": FAULTY_SAMPLER + main})
    report = workspace.get_report("main.py")
    assert [finding["code"] for finding in report["findings"]] == ["MH001"]
    assert "steps to follow" in report["not_understood"][0]["message"]


def test_frame_that_unknown_code_may_refresh_is_not_understood(workspace):
    script = build_script("import features\ncolumns, sources = ['v1', 'v2'], []")
    script = script.replace(
        "LinearRegression().fit", "features.refresh({'frame': data})\nLinearRegression().fit"
    )
    workspace.write_files({"main.py": script})
    report = workspace.get_report("main.py")
    assert not report["findings"]
    assert report["not_understood"]


def test_script_supplies_the_arguments_of_an_imported_function(workspace):
    library = FAULTY_SAMPLER.replace("x, rng", "x, rng, correct").replace(
        "** 2:", "** 2 + correct(x, proposed):"
    )
    script = (
        "import numpy as np\nfrom chain import run_chain\n"
        "run_chain(1.0, np.random.default_rng(), lambda x, proposed: np.log(proposed / x))\n"
    )
    workspace.write_files({"chain.py": library, "main.py": script})
    report = workspace.get_report(".")
    assert not report["findings"]
    assert not report["not_understood"]


@pytest.mark.parametrize(
    "refresh",
    [
        "data['ratio'] = data.eval(input())",
        "load_plugin().refresh(data)",
        "features.run(lambda: refresh(data))",
    ],
)
def test_unknown_refresh_gives_no_finding(workspace, refresh):
    script = build_script(
        "import features\nfrom features import load_plugin\ncolumns, sources = ['v1', 'v2'], []"
    )
    workspace.write_files(
        {"main.py": script.replace("LinearRegression().fit", f"{refresh}\nLinearRegression().fit")}
    )
    assert workspace.get_findings("main.py") == []


def test_update_with_a_named_series_is_an_imputation(workspace):
    script = build_script("columns, sources = ['v1', 'v2'], ['v1']").replace(
        "data.loc[rows, column] = rng.normal(mean, sd)",
        "data.update(pd.Series(rng.normal(mean, sd), index=data.index[rows], name=column))",
    )
    workspace.write_files({"main.py": script})
    assert workspace.get_findings("main.py") == STALE_READ
