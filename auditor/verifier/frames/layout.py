"""Maps the elements that a vectorised call draws to the rows that use them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from auditor.verifier.errors import Interruption
from auditor.verifier.scripting.call_stack import Site
from auditor.verifier.scripting.draws import DrawSource
from auditor.verifier.scripting.quantiles import ContinuousDistribution


class SiteLayout(NamedTuple):
    """How the elements drawn at one site, over a whole call of the update, are distributed among the rows."""

    # The elements for each row, and the elements of each generator call when there is a single row.
    element_count: int
    call_size: int
    # The consecutive elements that go to one row before the next row's turn.
    block_size: int


Layout = Mapping[Site, SiteLayout]


class LayoutMismatch(Interruption):
    """A call did not draw the elements that the layout predicts."""


class RowRouter:
    """A source that passes each element to the source of its row, as if that row were alone in its frame."""

    def __init__(self, layout: Layout, sources: Sequence[DrawSource]) -> None:
        self._layout, self._sources = layout, sources
        self._counts: Counter[Site] = Counter()

    def reset_draws(self) -> None:
        self._counts.clear()
        for source in self._sources:
            source.reset_draws()

    def begin_call(self, site: Site) -> None:
        if site not in self._layout:
            raise LayoutMismatch
        self._site, self._site_layout = site, self._layout[site]

    def draw_index(self, probabilities: tuple[float, ...]) -> int:
        return self._select_source().draw_index(probabilities)

    def draw_number(self, distribution: ContinuousDistribution) -> Any:
        return self._select_source().draw_number(distribution)

    def is_complete(self) -> bool:
        return all(
            self._counts[site] == item.element_count * len(self._sources)
            for site, item in self._layout.items()
        )

    def _select_source(self) -> DrawSource:
        _, call_size, block_size = self._site_layout
        block, offset = divmod(self._counts[self._site], block_size)
        self._counts[self._site] += 1
        cycle, row = divmod(block, len(self._sources))
        if (cycle * block_size + offset) % call_size == 0:
            self._sources[row].begin_call(self._site)
        return self._sources[row]
