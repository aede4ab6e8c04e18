"""The geometry of unit feature vectors [N, D]: near-copies, and how labels spread over nearest neighbours."""

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

_BLOCK = 2**25  # Cosines that are held at once.
_COPY_NEIGHBOURS = 16
_MOST_PAIRED = 200


def nearest(x: np.ndarray, count: int) -> scipy.sparse.csr_array:
    """[N, N]: in each row, the cosines to that point's `count` nearest others."""
    count, step = min(count, len(x) - 1), max(1, _BLOCK // len(x))
    columns, values = [], []
    for start in range(0, len(x), step):
        cosines = x[start : start + step] @ x.T
        np.fill_diagonal(cosines[:, start:], -np.inf)
        columns.append(np.argpartition(-cosines, count, axis=1)[:, :count].copy())
        values.append(np.take_along_axis(cosines, columns[-1], axis=1))
    starts = count * np.arange(len(x) + 1)
    return scipy.sparse.csr_array(
        (np.concatenate(values).ravel(), np.concatenate(columns).ravel(), starts), (len(x),) * 2
    )


def usual_distance(x: np.ndarray, labels: np.ndarray) -> float:
    """1 − cosine between two images of one class: the median over the classes' medians."""
    medians = []
    for label in np.unique(labels):
        members = x[labels == label]
        members = members[:: -(-len(members) // _MOST_PAIRED)]
        if len(members) > 1:
            medians.append(np.median(1 - (members @ members.T)[np.triu_indices(len(members), 1)]))
    return float(np.median(medians)) if medians else 0.0


def copy_groups(x: np.ndarray, distance: float) -> np.ndarray:
    """For each point, the first of its group: points that steps of `distance` join, within twice that of the first.

    Without that bound, a chain of such steps would run through a whole class of many simple pictures.
    """
    close = nearest(x, _COPY_NEIGHBOURS)
    close.data = 1 - close.data <= distance + 1e-5
    close.eliminate_zeros()
    _, chains = scipy.sparse.csgraph.connected_components(close, directed=False)
    first, order = np.arange(len(x)), np.argsort(chains, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(chains[order])) + 1):
        while len(rows) > 1:
            is_near = np.append(True, 1 - x[rows[1:]] @ x[rows[0]] <= 2 * distance + 1e-5)
            first[rows[is_near]], rows = rows[0], rows[~is_near]
    return first


class Diffusion:
    """Label spreading (Zhou et al., 2004) on the graph of nearest neighbours."""

    def __init__(self, x: np.ndarray, *, neighbours: int, sharpness: float, alpha: float) -> None:
        weights = nearest(x, neighbours)
        weights.data = np.maximum(np.exp(sharpness * (weights.data - 1)) - np.exp(-sharpness), 0).astype(np.float32)
        weights = (weights + weights.T) / 2
        self._scale = (1 / np.sqrt(weights.sum(axis=1) + 1e-9)).astype(np.float32)[:, None]
        self._step = scipy.sparse.csr_array(
            alpha * weights.multiply(self._scale).multiply(self._scale.T), dtype=np.float32
        )
        self._steps = int(np.log(0.02) / np.log(alpha))

    def spread(self, sources: np.ndarray) -> np.ndarray:
        """How much of each column of `sources` [N, k] reaches each point, apart from how well connected that is."""
        mass = sources
        for _ in range(self._steps):
            mass = self._step @ mass + sources
        return mass * self._scale
