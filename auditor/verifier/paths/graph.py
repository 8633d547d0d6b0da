"""The graph of forks, and the outcome distribution that it implies."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from auditor.verifier.runner import UNFINISHED, Outcome
from auditor.verifier.scripting.script import Choice, Fork


class Option(NamedTuple):
    """One edge of a fork. Every choice from `first` to `last` selects it."""

    probability: float
    first: Choice
    last: Choice

    @property
    def choice(self) -> Choice:
        return self.first if self.first == self.last else (self.first + self.last) / 2


@dataclass(eq=False, slots=True)
class Node:
    """A fork, with one start and list of choices that lead to it."""

    fork: Fork
    start: Any
    prefix: tuple[Choice, ...]
    options: Sequence[Option]
    # Whether other paths may join here.
    is_join_point: bool = False
    children: list[Vertex] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class BoundedLoop:
    """A loop through `head` that continues with `last` after `iteration_count` iterations.

    All earlier iterations are identical, so a run that exits earlier has the distribution of the unbounded
    loop.
    """

    head: Node
    iteration_count: int
    probability: float
    last: Vertex


@dataclass(eq=False, slots=True)
class Unexplored:
    parent: Node
    index: int


Vertex = Node | BoundedLoop | Unexplored | Outcome
WeightFunction = Callable[[Node], Sequence[float]]


def get_edge_probabilities(node: Node) -> list[float]:
    return [option.probability for option in node.options]


def get_successors(vertex: Vertex) -> Sequence[Vertex]:
    if type(vertex) is Node:
        return vertex.children
    return (vertex.head, vertex.last) if type(vertex) is BoundedLoop else ()


def iterate_postorder(
    root: Vertex, skip: Callable[[Vertex], bool] = lambda _: False
) -> Iterator[Node | BoundedLoop]:
    """Yield the inner vertices in depth-first postorder, omitting those for which `skip` is true."""
    if not isinstance(root, Node | BoundedLoop) or skip(root):
        return
    seen = {root}
    stack: list[tuple[Node | BoundedLoop, Iterator[Vertex]]] = [(root, iter(get_successors(root)))]
    while stack:
        for child in stack[-1][1]:
            if isinstance(child, Node | BoundedLoop) and child not in seen and not skip(child):
                seen.add(child)
                stack.append((child, iter(get_successors(child))))
                break
        else:
            yield stack.pop()[0]


class GraphSolver:
    """Computes outcome distributions by vertex elimination. Loops are normalised by their exit mass, without
    subtraction.
    """

    def __init__(self, weights: WeightFunction = get_edge_probabilities, stop_at: Node | None = None) -> None:
        self._weights, self._stop_at = weights, stop_at
        self._solved: dict[Vertex, dict[Any, float]] = {}

    def compute_distribution(self, root: Vertex) -> dict[Any, float]:
        """Return the probability of each outcome, of each unexplored edge, and of returning to `stop_at`."""
        for vertex in iterate_postorder(root, self._solved.__contains__):
            if isinstance(vertex, BoundedLoop):
                distribution = self._compute_mixture(
                    [(vertex.head, 1 - vertex.probability), (vertex.last, vertex.probability)]
                )
            else:
                distribution = self._compute_mixture(
                    list(zip(vertex.children, self._weights(vertex), strict=True))
                )
            if vertex is self._stop_at:
                return distribution
            if distribution.pop(vertex, None):
                exit_mass = sum(distribution.values())
                distribution = (
                    {end: mass / exit_mass for end, mass in distribution.items()}
                    if exit_mass
                    else {UNFINISHED: 1.0}
                )
            self._solved[vertex] = distribution
        return self._compute_mixture([(root, 1.0)])

    def _compute_mixture(self, parts: list[tuple[Any, float]]) -> dict[Any, float]:
        distribution: dict[Any, float] = defaultdict(float)
        while parts:
            vertex, weight = parts.pop()
            solved = None if type(vertex) is Outcome else self._solved.get(vertex)
            if solved is None:
                if weight:
                    distribution[vertex] += weight
                continue
            if any(type(end) is not Outcome and end in self._solved for end in solved):
                solved = self._solved[vertex] = self._compute_mixture(list(solved.items()))
            for end, mass in solved.items():
                distribution[end] += weight * mass
        return distribution
