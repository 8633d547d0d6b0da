"""A fault that a rule detected, before it is worded as a finding."""

from dataclasses import dataclass, replace

from auditor.ir.events import Site
from auditor.ir.nodes import Node
from auditor.model.algebra import Term
from auditor.model.updates import Update

type Evidence = tuple[Site | None, str]

# The kind of a fault that only gives the reason why something was not checked.
NOT_UNDERSTOOD = "not-understood"


@dataclass(frozen=True)
class Fault:
    site: Site
    # The name of the variable or term that the fault is about.
    subject: str = ""
    # A clause for the message, such as a numerical witness.
    detail: str = ""
    evidence: tuple[Evidence, ...] = ()
    # False if the fault rests on a guess, which makes it a warning.
    is_certain: bool = True
    update: Update | None = None
    terms: tuple[Term, ...] = ()
    # The nodes that cause the fault. Faults of one kind with the same first node are reported once.
    values: tuple[Node, ...] = ()
    # The call stack of a stale read.
    calls: tuple[Site, ...] = ()
    # The name of the rule, which `Program` sets, or `NOT_UNDERSTOOD`.
    kind: str = ""
    # The faults that are merged into this one.
    duplicates: tuple[Fault, ...] = ()


def merge_duplicates(faults: list[Fault]) -> list[Fault]:
    """Merge the faults of one kind that share their location or their first value."""
    groups: dict[object, list[Fault]] = {}
    for fault in faults:
        keys = [(fault.kind, key) for key in (fault.site.syntax, *fault.values[:1])]
        group = next((groups[key] for key in keys if key in groups), [])
        group.append(fault)
        groups |= dict.fromkeys(keys, group)
    distinct = {id(group): group for group in groups.values()}.values()
    return [replace(first, duplicates=tuple(others)) for first, *others in distinct]


def build_update_fault(
    update: Update,
    detail: str = "",
    *evidence: Evidence,
    subject: str = "",
    site: Site | None = None,
    is_certain: bool = True,
    terms: tuple[Term, ...] = (),
) -> Fault:
    """Build a fault of `update`, with its proposal and its acceptance test as evidence."""
    site = site or update.site
    evidence = (
        (update.proposal_site, "proposal drawn here"),
        *evidence,
        (update.site, "accepted or rejected here"),
    )
    other_sites = tuple(entry for entry in evidence if entry[0] and entry[0].syntax is not site.syntax)
    name = subject or next((current.label for current in update.currents if current.label), "the state")
    return Fault(site, name, detail, other_sites, is_certain, update, terms)


def build_unknown(site: Site, reason: str, update: Update | None = None) -> Fault:
    """Build the result of a check that `reason` prevented."""
    return Fault(site, detail=reason, update=update, kind=NOT_UNDERSTOOD)
