"""Collects the entries of one module."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from auditor.explain.derived_terms import DerivedTerms
from auditor.explain.entry import Entry
from auditor.explain.imputations import ImputationView
from auditor.explain.names import UserNames
from auditor.explain.updates import UpdateView
from auditor.model.journal import analyze_with_journal
from auditor.registry import load_detectors
from auditor.stubs.library import STUBS

if TYPE_CHECKING:
    from auditor.source.module import SourceModule


def describe_module(module: SourceModule) -> Iterator[Entry]:
    for program, journal in analyze_with_journal(module, STUBS, load_detectors()):
        names = UserNames(journal, program.variables)
        yield from (UpdateView(review, journal, names).build_entry() for review in program.reviews)
        if program.steps:
            derived = DerivedTerms(program, journal, names)
            yield from derived.build_entries()
            # The write of a proposal and the write that restores the old value belong to one model.
            models = {
                (step.imputation.variable, step.update or step): step
                for step in program.steps
                if step.is_final
            }
            yield from (ImputationView(step, program, derived).build_entry() for step in models.values())
