"""No stub raises an exception, whatever arguments the checked code passes to it."""

import random

import pytest

import auditor.stubs.library  # noqa: F401 (registers the handlers)
from auditor.stubs.registry import HANDLERS

SETUP = """\
import miceforest, sklearn, statsmodels
x, y, loaded = rng.normal(size=99), rng.normal(size=99), pd.read_csv("absent.csv")
x[x > 1] = np.nan
mask, matrix, frame = np.isnan(x), np.column_stack([x, y]), pd.DataFrame({"x": x, "y": y})
scaler, imputer = sklearn.StandardScaler().fit(frame), sklearn.IterativeImputer()
"""
# The receivers of each kind of stub. `{}` is any value.
RECEIVERS = {
    "function": ["np", "({})"],
    "method": ["({})"],
    "numpy": ["np"],
    "patsy": ["patsy"],
    "sklearn": ["sklearn"],
    "statsmodels": ["statsmodels"],
    "miceforest": ["miceforest"],
    "groups": ["frame.groupby({})"],
    "transformer": ["scaler", "imputer", "sklearn.MinMaxScaler({})"],
    "pipeline": ["sklearn.make_pipeline(scaler, imputer)"],
    "column transformer": ["sklearn.ColumnTransformer([('a', imputer, ['x'])], remainder={})"],
    "mice": ["statsmodels.MICEData({})"],
    "kernel": ["miceforest.ImputationKernel(frame, variable_schema={})"],
}
VALUES = """x; mask; matrix; frame; loaded; matrix[:, 0]; matrix[:, :1]; matrix.T
frame['x']; x.ravel(); []; (); {}
None; True; 0; -1; np.nan; 'x'; ['x', 'y']; {'x': ['y']}; [1, 2]; np.log; rng; scaler; [('a', scaler)]
'y ~ center(x)'; pd.col('x'); pd.DataFrame(); np.eye(2); np.zeros(3); slice(1)"""
KEYWORDS = (
    "inplace",
    "limit",
    "axis",
    "random_state",
    "dataset",
    "na_value",
    "out",
    "size",
    "subset",
    "mask",
)


def generate_statement(generator):
    def choose_value():
        return generator.choice(VALUES.replace("\n", ";").split(";")).strip()

    (kind,) = generator.choices(list(RECEIVERS), [len(HANDLERS[kind]) ** 0.5 for kind in RECEIVERS])
    receiver = generator.choice(RECEIVERS[kind]).format(choose_value())
    name = generator.choice(sorted(filter(str.isidentifier, HANDLERS[kind])))
    arguments = [choose_value() for _ in range(generator.randrange(4))]
    arguments += [f"{key}={choose_value()}" for key in generator.sample(KEYWORDS, generator.randrange(3))]
    use = generator.choice(["pass", "result[mask] = {}", "result[mask, 0] = {}", "result[{}]"])
    return f"result = {receiver}.{name}({', '.join(arguments)})\n{use.format(choose_value())}"


@pytest.mark.parametrize("seed", range(20))
def test_arbitrary_arguments_give_a_program(interpret_script, seed):
    generator = random.Random(seed)
    program = interpret_script(SETUP + "\n".join(generate_statement(generator) for _ in range(40)))
    assert program.events
