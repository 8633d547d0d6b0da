import math
import re
from pathlib import Path

import pytest
from scipy import special

from auditor.ir import tables
from auditor.ir.evaluator import Evaluator
from auditor.ir.events import Draw
from auditor.ir.nodes import ONE
from auditor.ir.operations import Op
from auditor.stubs.registry import HANDLERS, register_stub


def test_the_stub_in_the_architecture_page_models_its_function(interpret_script, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8")
    # Registering the key first makes monkeypatch remove the example's handler after the test.
    monkeypatch.setitem(HANDLERS["scipy"], "exprel", None)
    namespace = {"register_stub": register_stub, "tables": tables, "Op": Op, "ONE": ONE}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    program = interpret_script("rng.normal(special.exprel(rng.normal()), 1)")
    x, holder = (event.value for event in program.events if isinstance(event, Draw))
    assert Evaluator(0, {x: math.pi}).evaluate_node(holder.args[0]) == pytest.approx(special.exprel(math.pi))
