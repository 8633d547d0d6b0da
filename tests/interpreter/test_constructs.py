"""Each construct gives the `result` that CPython gives, for random inputs `a` and `b`."""

import random
import sys
from textwrap import dedent
from types import ModuleType

import pytest

from auditor.ir.evaluator import Evaluator
from auditor.ir.events import Draw, Unsupported

HEADER = """\
import abc, collections, contextlib, copy, dataclasses, enum, functools, itertools, operator, types, typing
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
"""
PROGRAMS = {
    "decorator with arguments": """
        def scale(factor):
            def decorate(function):
                @functools.wraps(function)
                def wrapper(*args, **keywords):
                    return factor * function(*args, **keywords)
                return wrapper
            return decorate
        @scale(b)
        @scale(2)
        def shift(x, *, by=1):
            return x + by
        result = shift(a, by=3)
    """,
    "class as decorator": """
        class Counted:
            def __init__(self, function):
                self.function, self.count = function, 0
            def __call__(self, x):
                self.count += 1
                return self.function(x)
        @Counted
        def double(x):
            return 2 * x
        result = double(a) + double(b) + double.count
    """,
    "registry": """
        METHODS = {}
        def register(name):
            def decorate(function):
                METHODS[name] = function
                return function
            return decorate
        @register("add")
        def add(x, y):
            return x + y
        @register("subtract")
        def subtract(x, y):
            return x - y
        result = METHODS["subtract"](a, b) * METHODS.get("add")(a, 1)
    """,
    "subclass registry": """
        class Base:
            kinds = {}
            def __init_subclass__(cls, name):
                Base.kinds[name] = cls
        class Double(Base, name="double"):
            def apply(self, x):
                return 2 * x
        result = Base.kinds["double"]().apply(a)
    """,
    "context manager class": """
        state = {"x": a}
        class Refresh:
            def __enter__(self):
                return state
            def __exit__(self, *details):
                state["square"] = state["x"] ** 2
        with Refresh() as entered:
            entered["x"] = b
        result = state["square"]
    """,
    "context manager function, left by return": """
        state = {"x": a}
        @contextlib.contextmanager
        def replace(value):
            old, state["x"] = state["x"], value
            try:
                yield old
            finally:
                state["x"] = 2 * old
        def read():
            with replace(b) as old:
                return state["x"] - old
        result = read() * state["x"]
    """,
    "property with setter": """
        class Body:
            @property
            def weight(self):
                return self._weight
            @weight.setter
            def weight(self, value):
                self._weight, self.square = value, value**2
        body = Body()
        body.weight = a
        body.weight += b
        result = body.square
    """,
    "cached property": """
        class Body:
            def __init__(self, weight):
                self.weight = weight
            @functools.cached_property
            def square(self):
                return self.weight**2
        body = Body(a)
        body.square
        body.weight = b
        result = body.square
    """,
    "generator interleaved with its consumer": """
        state = [a]
        def read_twice():
            yield state[0]
            yield state[0]
        result = 0
        for value in read_twice():
            result += value
            state[0] = b
    """,
    "yield from": """
        def inner():
            yield a
            yield b
        def outer():
            yield from inner()
            yield 3
        first, second, third = outer()
        result = first - second * third
    """,
    "try without an exception": """
        try:
            result = a
        except ValueError:
            result = 0
        else:
            result += b
        finally:
            result *= 2
    """,
    "match": """
        def apply(method):
            match method:
                case {"kind": "scale", "by": factor}:
                    return factor * a
                case ("shift", offset) if offset > 0:
                    return a + offset
                case "copy" | "keep":
                    return a
                case _:
                    return 7
        result = apply({"kind": "scale", "by": 3}) + apply(("shift", b)) + apply("keep") + apply(None)
    """,
    "match on classes and enumerations": """
        class Scale(enum.Enum):
            RAW = "raw"
            SQUARE = "square"
        @dataclasses.dataclass
        class Term:
            scale: Scale
            value: float
        match Term(Scale("square"), a):
            case Term(Scale.RAW, value):
                result = value
            case Term(scale=Scale.SQUARE, value=value):
                result = value**2
    """,
    "dataclass": """
        @dataclasses.dataclass
        class Settings:
            step: float
            count: int = 3
            history: list = dataclasses.field(default_factory=list)
            def __post_init__(self):
                self.history.append(self.step * self.count)
        settings = dataclasses.replace(Settings(a), step=b)
        result = settings.history[0] - settings.history[1]
    """,
    "named tuples and namespaces": """
        Pair = collections.namedtuple("Pair", "left right")
        class Point(typing.NamedTuple):
            x: float
            y: float = 2
        left, right = Pair(a, b)._replace(right=5)
        result = left * right + Point(b).y * types.SimpleNamespace(z=b).z
    """,
    "strategy objects": """
        class Step(abc.ABC):
            def run(self, x):
                return self.apply(x) + 1
            @abc.abstractmethod
            def apply(self, x): ...
        class Double(Step):
            def apply(self, x):
                return 2 * x
        class Negate(Double):
            def apply(self, x):
                return -super().apply(x)
        result = (Double() if a > b else Negate()).run(a)
    """,
    "functools and operator": """
        def combine(x, y, z):
            return x - y * z
        terms = [functools.partial(combine, a, z=3)(b), operator.itemgetter(1)([a, b]), 2]
        result = functools.reduce(operator.mul, terms)
    """,
    "itertools": """
        pairs = itertools.product([a, b], itertools.chain([1], [2]))
        result = sum(x * y for x, y in pairs) + sum(x * y for x, y in itertools.combinations([a, b, 3], 2))
    """,
    "executor": """
        with ThreadPoolExecutor() as executor:
            first, second = executor.map(lambda x: x**2, [a, b])
            result = first - executor.submit(operator.mul, second, 3).result()
    """,
    "pool": """
        with ThreadPool(2) as pool:
            result = sum(pool.starmap(operator.sub, [(a, b), (b, 1)]))
    """,
    "names built from strings": """
        values = {"log_weight": a, "age_2": b}
        prefix, _ = "LOG weight".lower().split()
        result = values["_".join([prefix, "weight"])] - values[f"age_{1 + 1}"] * values["%s_2" % "age"]
    """,
    "eval of a built string": """
        result = eval("{} / 2 - y".format("x"), {}, {"x": a, "y": b})
    """,
    "unpacking in a comprehension": """
        first, second, third = [*pair for pair in [(a, b), (3,)]]
        merged = {**entry for entry in [{"x": first}, {"x": second, "y": third}]}
        result = merged["x"] * merged["y"] - first
    """,
    "singledispatch": """
        class Term: pass
        class Square(Term): pass
        class Cube(Square): pass
        class Negation(Term): pass
        @functools.singledispatch
        def apply(term, x):
            return x
        @apply.register
        def _(term: Square, x):
            return x**2
        @apply.register(Negation)
        def _(term, x):
            return -x
        result = apply(Term(), a) + apply(Cube(), a) + apply(Negation(), b)
    """,
    "recursion over names": """
        PARENTS = {"total": ["left", "b"], "left": ["a", "b"]}
        def compute(name):
            return sum(map(compute, PARENTS[name])) if name in PARENTS else {"a": a, "b": b}[name]
        result = compute("total")
    """,
    "worklist": """
        values = collections.ChainMap({"x": a}, {"x": 0, "y": b, "z": 3})
        pending, result = collections.deque(["x", "y"]), 0
        while pending:
            name = pending.popleft()
            result = 2 * result + values[name]
            pending.extend({"x": ["z"]}.get(name, []))
    """,
    "copies": """
        original = {"values": [a]}
        shallow, deep = copy.copy(original), copy.deepcopy(original)
        original["values"][0] = b
        result = shallow["values"][0] - 2 * deep["values"][0]
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_result_matches_cpython(interpret_script, monkeypatch, name):
    code = HEADER + dedent(PROGRAMS[name])
    events = interpret_script(f"a = rng.normal()\nb = rng.normal()\n{code}\nrng.normal(result, 1)").events
    assert not [event.message for event in events if isinstance(event, Unsupported)]
    a, b, final_draw = (event.value for event in events if isinstance(event, Draw))
    rng = random.Random(name)
    for _ in range(6):
        # `dataclasses` looks up the module of a class.
        module = ModuleType("program")
        monkeypatch.setitem(sys.modules, "program", module)
        module.a, module.b = rng.uniform(-2, 2), rng.uniform(-2, 2)
        evaluator = Evaluator(0, {a: module.a, b: module.b}, simulated_data=True)
        exec(code, vars(module))
        assert evaluator.evaluate_node(final_draw.args[0]) == pytest.approx(module.result)
