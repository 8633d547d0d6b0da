"""Discovers built-in and third-party rules through the `auditor.rules` entry points."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
lazy import inspect
lazy import pkgutil
lazy from importlib.metadata import entry_points

from auditor.findings import Finding
from auditor.source.cache import compute_code_version
from auditor.source.errors import UsageError
lazy from auditor.model.detector import Detector
lazy from auditor.model.program import Program

type Query = Callable[[Program], Iterator[Finding]]
# `dataclass` evaluates annotations but not aliases. Importing `Detector` would slow down a cached run.
type _OptionalDetector = Detector | None


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    query: Query
    # The detection code of a built-in rule, which the program runs in order of precedence.
    detector: _OptionalDetector = None

    def __call__(self, program: Program) -> Iterator[Finding]:
        return self.query(program)

    @property
    def family(self) -> str:
        return self.code[:-3]

    @property
    def documentation(self) -> str:
        return inspect.getdoc(self.query) or self.name

    @property
    def summary(self) -> str:
        return " ".join(self.documentation.partition("\n\n")[0].split())

    @property
    def details(self) -> str:
        return self.documentation.partition("\n\n")[2]

    def read_example(self, name: str) -> str | None:
        """Return the source of the built-in `faulty` or `right` example."""
        package = Path(__file__).parent
        # A wheel has the fixtures inside the package, and a checkout has them beside it.
        fixtures = package / "fixtures" if (package / "fixtures").is_dir() else package.parent / "fixtures"
        path = fixtures / self.code / f"{name}.py"
        return path.read_text("utf-8") if path.is_file() else None


def rule(code: str, name: str) -> Callable[[Query], Rule]:
    """Declare a module-level function from a program to its findings as a rule."""
    if not re.fullmatch(r"[A-Z]+[0-9]{3}", code):
        raise ValueError(f"a rule's code is capital letters and three digits, not {code!r}")
    return lambda query: Rule(code, name, query)


@cache
def load_rules() -> tuple[Rule, ...]:
    """Import every registered module and package, and return their rules in order of code."""
    rules: dict[str, Rule] = {}
    for name in _find_rule_modules():
        try:
            for declared in _import_rules(name):
                existing = rules.setdefault(declared.code, declared)
                if existing is not declared:
                    raise ValueError(f"the code {declared.code} is taken by {existing.query.__module__}")
        except Exception as error:
            raise UsageError(f"the rules in {name} cannot be loaded: {error!r}") from error
    return tuple(rules[code] for code in sorted(rules))


def load_detectors() -> list[Detector]:
    """Return the detectors of all rules. Selecting rules does not change which fault takes precedence."""
    return [declared.detector for declared in load_rules() if declared.detector]


def _import_rules(name: str) -> Iterator[Rule]:
    package = import_module(name)
    submodules = pkgutil.walk_packages(getattr(package, "__path__", []), f"{name}.")
    for module in (package, *(import_module(submodule.name) for submodule in submodules)):
        yield from (value for value in list(vars(module).values()) if isinstance(value, Rule))


@cache
def compute_rules_version() -> str:
    """Return a hash that changes when a rule is added, removed or edited, without importing any rule."""
    specs = filter(None, (find_spec(name.partition(".")[0]) for name in _find_rule_modules()))
    return compute_code_version(
        path for spec in specs for path in spec.submodule_search_locations or [spec.origin or ""]
    )


@cache
def _find_rule_modules() -> tuple[str, ...]:
    modules = sorted({entry.module for entry in entry_points(group="auditor.rules")})
    if not modules:  # With no rules, every file would pass.
        raise UsageError("no rules are registered; install the package with pip before running it")
    return tuple(modules)
