"""A journal of writes to heap objects, so that a branch or a trial iteration can be rolled back."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from auditor.interpreter.values import Array, ArrayView, HeapObject
from auditor.ir.context import allocate_order
from auditor.ir.nodes import Node

Location = tuple[HeapObject, Hashable]
Changes = dict[Location, Any]

UNSET: Any = object()


@dataclass(frozen=True, slots=True)
class Checkpoint:
    journal_length: int
    serial: int


class Heap:
    def __init__(self) -> None:
        # Each written location, with its previous value.
        self.journal: list[tuple[HeapObject, Hashable, Any]] = []

    def write(self, owner: HeapObject, key: Hashable, value: Any) -> None:
        if isinstance(owner, ArrayView):
            self.write(owner.base, key, owner.write(owner.base.slots[key], value))
            return
        self.journal.append((owner, key, owner.slots.get(key, UNSET)))
        _set_slot(owner, key, value)

    def create_checkpoint(self) -> Checkpoint:
        return Checkpoint(len(self.journal), allocate_order())

    def get_changes(self, checkpoint: Checkpoint) -> Changes:
        """Return the current value of each location written since `checkpoint`, in objects older than it."""
        return {
            (owner, key): owner.slots.get(key, UNSET)
            for owner, key, _ in self.journal[checkpoint.journal_length :]
            if owner.created_at < checkpoint.serial
        }

    def roll_back(self, checkpoint: Checkpoint) -> Changes:
        """Restore the objects that are older than `checkpoint`, and return the reverted changes."""
        changes = self.get_changes(checkpoint)
        for owner, key, old in reversed(self.journal[checkpoint.journal_length :]):
            if owner.created_at < checkpoint.serial:
                _set_slot(owner, key, old)
        del self.journal[checkpoint.journal_length :]
        return changes


def read_content(array: Array, changes: Changes) -> Node:
    """Return the content of `array` in the state that `changes` describes."""
    if isinstance(array, ArrayView):
        return array.read(read_content(array.base, changes))
    content: Node = changes.get((array, "content")) or array.slots["content"]
    return content


def _set_slot(owner: HeapObject, key: Hashable, value: Any) -> None:
    if value is UNSET:
        owner.slots.pop(key, None)
    else:
        owner.slots[key] = value
