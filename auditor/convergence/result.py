"""The results of a diagnosis, independent of any output format."""

from dataclasses import dataclass

from auditor.convergence.distributions import Comparison
from auditor.convergence.evidence import Verdict
from auditor.convergence.identities import IdentityResult
from auditor.convergence.run import FloatArray, Trace
from auditor.convergence.verdicts import Judgement


@dataclass(frozen=True, eq=False)
class VariableResult:
    """`cell_count` and `comparison` need imputed data, and `trace` needs the values at each iteration."""

    name: str
    judgement: Judgement
    trace: Trace | None
    cell_count: int | None
    comparison: Comparison | None
    is_derived: bool = False

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    @property
    def settled_from(self) -> int | None:
        return self.judgement.settled_from

    @property
    def settled_values(self) -> FloatArray | None:
        """The trace within the settled window, as summary × chain × iteration."""
        if self.trace is None or self.settled_from is None:
            return None
        return self.trace.values[..., self.trace.iterations >= self.settled_from]

    @property
    def decisive_summary_index(self) -> int:
        """The index of the summary that decided the verdict, or else 0."""
        summary = self.judgement.faults[0].summary if self.judgement.faults else None
        return self.trace.summaries.index(summary) if self.trace and summary else 0


@dataclass(frozen=True, eq=False, repr=False)
class RunResult:
    """The results for all the variables and identities of one run."""

    variables: dict[str, VariableResult]
    identities: tuple[IdentityResult, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def faults(self) -> list[str]:
        faulty_variables = [result for result in self.variables.values() if result.verdict.is_fault]
        broken = [result for result in self.identities if result.holds is False]
        return [
            f"{result.name}: {result.verdict}. {result.judgement.reason}" for result in faulty_variables
        ] + [f"{result.formula}: {result.message}" for result in broken]

    @property
    def ok(self) -> bool:
        """No fault was shown. A run that is too short to judge is `ok` but not `settled`."""
        return not self.faults

    @property
    def settled(self) -> bool:
        return all(variable.verdict is Verdict.SETTLED for variable in self.judged_variables)

    @property
    def judged_variables(self) -> list[VariableResult]:
        """The variables that decide `settled`. A derived one with no trace settles when its sources do."""
        variables = list(self.variables.values())
        return [
            variable
            for variable in variables
            if variable.trace or variable.verdict.is_fault or not variable.is_derived
        ] or variables

    @property
    def variables_by_severity(self) -> list[VariableResult]:
        return sorted(self.variables.values(), key=lambda variable: variable.verdict.rank)

    def assert_ok(self) -> None:
        if self.faults:
            raise AssertionError("\n".join(self.faults))

    def __getitem__(self, name: str) -> VariableResult:
        return self.variables[name]
