"""The numeric operations of one loop iteration, with their operands and results."""

from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from auditor.tracer.runtime.events import Array
from auditor.tracer.runtime.tables import convert_to_floats

# The relative size of the change by which an operand's effect is measured.
PERTURBATION = 1e-5

ADDITIVE_OPERATIONS = frozenset({"add", "sub", "neg", "iadd", "isub", "sum", "fsum", "subtract"})
MULTIPLICATIVE_OPERATIONS = frozenset({"mul", "truediv", "imul", "itruediv", "prod", "multiply", "divide"})


class TapeKey(NamedTuple):
    location: int
    occurrence: int
    # The index of an operand, or -1 for the result.
    position: int


@dataclass(slots=True)
class TapeValue:
    value: Array
    site: int
    # The operation that consumed this operand, or that produced this result.
    operation: str
    # For an operand: the operation that produced it, or "" if it was computed before the iteration.
    origin: str = ""
    is_integer: bool = False


def _is_integer(value: Any) -> bool:
    return isinstance(value, int) or getattr(getattr(value, "dtype", None), "kind", "") in ("i", "u", "b")


class Tape:
    """Records values by key, at `sites` if those are given, and perturbs the operand at `perturbed_key`."""

    def __init__(
        self,
        is_random: Callable[[Any], bool],
        perturbed_key: TapeKey | None = None,
        sites: Container[int] | None = None,
    ) -> None:
        self._is_random, self._sites = is_random, sites
        self.values: dict[TapeKey, TapeValue] = {}
        self._perturbed_key = perturbed_key
        self._counts = Counter[int]()
        # By `id`, with the object itself to keep that valid.
        self._origins: dict[int, tuple[Any, str]] = {}

    def record_operands(
        self, location: int, site: int, operation: str, operands: tuple[Any, ...]
    ) -> tuple[TapeKey, tuple[Any, ...]]:
        """Return the key of the result, and the operands to use."""
        if self._sites is not None and site not in self._sites:
            return TapeKey(location, 0, -1), operands
        self._counts[location] += 1
        occurrence, position = self._counts[location], -1

        def record_operand(operand: Any) -> Any:
            nonlocal position
            if operation in ("sum", "fsum", "prod") and type(operand) in (list, tuple):
                return type(operand)(map(record_operand, operand))
            position += 1
            key, value = TapeKey(location, occurrence, position), convert_to_floats(operand)
            if value is not None:
                origin = self._origins.get(id(operand), (None, ""))[1]
                self.values[key] = TapeValue(value.copy(), site, operation, origin, _is_integer(operand))
            # A changed copy of a uniform draw would no longer be recognised as one.
            if key != self._perturbed_key or self._is_random(operand):
                return operand
            return (
                operand + PERTURBATION if operation in ADDITIVE_OPERATIONS else operand * (1 + PERTURBATION)
            )

        return TapeKey(location, occurrence, -1), tuple(map(record_operand, operands))

    def record_result(self, key: TapeKey, site: int, operation: str, result: Any) -> None:
        if key.occurrence and (value := convert_to_floats(result)) is not None:
            self.values[key] = TapeValue(value.copy(), site, operation)
            self._origins[id(result)] = result, operation

    def record_load(self, container: Any, result: Any) -> None:
        """An item of a value that this iteration computed counts as computed too."""
        if id(container) in self._origins and id(result) not in self._origins:
            self._origins[id(result)] = result, "load"
