"""Every kind of syntax is interpreted, or is reported as not understood."""

import inspect

import libcst as cst
import pytest

from auditor.interpreter.expressions import EXPRESSION_HANDLERS
from auditor.interpreter.patterns import PATTERN_HANDLERS
from auditor.interpreter.statements import STATEMENT_HANDLERS
from auditor.ir.events import Unsupported

HANDLERS = {
    cst.BaseExpression: EXPRESSION_HANDLERS,
    cst.BaseStatement: STATEMENT_HANDLERS,
    cst.BaseSmallStatement: STATEMENT_HANDLERS,
    cst.MatchPattern: PATTERN_HANDLERS,
}
# An example of each node class that has no handler.
REPORTED_EXAMPLES = {
    cst.Imaginary: "x = 2j",
    cst.TemplatedString: "x = t'{rng}'",
}
# libcst derives this class from `BaseExpression`, but the handler of its parent evaluates it.
PARTS = {cst.StarredElement}
NODE_CLASSES = [
    (node_class, handlers)
    for base, handlers in HANDLERS.items()
    for node_class in vars(cst).values()
    if inspect.isclass(node_class) and issubclass(node_class, base) and not inspect.isabstract(node_class)
]


@pytest.mark.parametrize(
    ("node_class", "handlers"), NODE_CLASSES, ids=lambda value: getattr(value, "__name__", "")
)
def test_node_class_is_handled_or_reported(interpret_script, node_class, handlers):
    if node_class not in {*handlers, *PARTS}:
        events = interpret_script(REPORTED_EXAMPLES[node_class]).events
        messages = [event.message for event in events if isinstance(event, Unsupported)]
        assert messages == [f"the syntax `{node_class.__name__}` is not modelled"]


@pytest.mark.parametrize(
    "code",
    [
        "exec(input())",
        "def echo():\n    x = yield\necho().send(1)",
        "eval(input())",
        "class Box: pass\nsetattr(Box(), input(), 1)",
        "def count(n):\n    return count(n - 1) if rng.random() < 0.5 else n\ncount(3)",
        "class Meta(type): pass\nclass Box(metaclass=Meta): pass\nBox()",
        "import functools\n@functools.singledispatch\ndef scale(x):\n    return x\nscale(1)",
    ],
)
def test_dynamic_code_is_reported(interpret_script, code):
    assert any(isinstance(event, Unsupported) for event in interpret_script(code).events)
