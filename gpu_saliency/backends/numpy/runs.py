"""A mask as runs: stretches of marked pixels along its rows."""

from typing import NamedTuple, Self

import numpy as np

from gpu_saliency.core.arrays import Array


class Runs(NamedTuple):
    """Sorted half-open ranges of y * stride + x. The stride is width + 1, to keep rows apart."""

    starts: Array
    stops: Array
    stride: int
    height: int

    @classmethod
    def of(cls, mask: Array) -> Self:
        height, width = mask.shape
        edges = np.flatnonzero(np.diff(mask, axis=1, prepend=False, append=False))
        return cls(edges[::2], edges[1::2], width + 1, height)

    @property
    def lengths(self) -> Array:
        return self.stops - self.starts

    def only(self, chosen: Array) -> Self:
        return self._replace(starts=self.starts[chosen], stops=self.stops[chosen])

    def gaps(self) -> Self:
        """Return the runs of the unmarked pixels."""
        rows = self.stride * np.arange(self.height)
        starts = np.sort(np.concatenate([rows, self.stops]))
        stops = np.sort(np.concatenate([self.starts, rows + self.stride - 1]))
        return self._replace(starts=starts, stops=stops).only(starts < stops)

    def labels(self) -> Array:
        """Number each run's 4-connected component, in the order in which the components start."""
        from scipy.sparse import coo_array, csgraph

        count = len(self.starts)
        own = np.tile(np.arange(count), 2)
        # Linking each run to the first that it touches above and below covers all touching pairs.
        shifts = np.repeat([-self.stride, self.stride], count)
        first = np.searchsorted(self.stops, self.starts[own] + shifts, "right")
        touch = np.append(self.starts, np.inf)[first] < self.stops[own] + shifts
        links = coo_array((touch[touch], (own[touch], first[touch])), (count, count))
        return csgraph.connected_components(links, directed=False)[1]

    def drawn(self) -> Array:
        edges = np.column_stack([self.starts, self.stops]).ravel()
        lengths = np.diff(edges, prepend=0, append=self.stride * self.height)
        flat = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
        return flat.reshape(self.height, self.stride)[:, :-1]
