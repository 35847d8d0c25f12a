"""Finding the nearest neighbours of each record (a distinct key, as a TF-IDF vector) without comparing all pairs."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from service_core.table import Array

_NEIGHBOURS = 20
_LOWEST_SIMILARITY = 0.1  # pairs below this matter neither as matches nor as background
_DIGITS = 5  # float32 sums are not more exact than this, and equal records must come out at exactly 1
# The search visits at most about this many pairs of a record and another record with one of its trigrams.
_SEARCH_BUDGET = 300_000_000
_FEWEST_SEARCHED_TRIGRAMS = 4
_BATCH_PAIRS = 100_000


class Pairs(NamedTuple):
    """Pairs of records and their similarities, as parallel arrays."""

    left: Array
    right: Array
    similarity: Array

    def take(self, selection: Array) -> "Pairs":
        return Pairs(self.left[selection], self.right[selection], self.similarity[selection])

    def at_least(self, threshold: float) -> "Pairs":
        return self.take(self.similarity >= threshold)


def nearest_pairs(matrix: Any) -> Pairs:
    """Return the pairs in which one record is among the other's nearest neighbours, most similar first."""
    from sparse_dot_topn import sp_matmul_topn

    n_records = matrix.shape[0]
    # One more than the neighbours, since each record finds itself.
    found = sp_matmul_topn(_rarest_trigrams(matrix), matrix.T.tocsr(), min(_NEIGHBOURS + 1, n_records)).tocoo()
    low = np.minimum(found.row, found.col).astype(np.int64)
    high = np.maximum(found.row, found.col)
    left, right = np.divmod(np.unique((low * n_records + high)[low < high]), n_records)
    similarity = _cosines(matrix, left, right)
    return Pairs(left, right, similarity).take(np.argsort(-similarity, kind="stable")).at_least(_LOWEST_SIMILARITY)


def _rarest_trigrams(matrix: Any) -> Any:
    """Keep as many of each record's rarest trigrams as its share of the search budget allows.

    This is prefix filtering: common trigrams cost the most to look up, and say the least about which record is
    nearest. A table of up to about 10,000 short records keeps them all.
    """
    n_records = matrix.shape[0]
    cost = np.bincount(matrix.indices, minlength=matrix.shape[1])[matrix.indices]
    if cost.sum() <= _SEARCH_BUDGET:
        return matrix
    rows = np.repeat(np.arange(n_records), np.diff(matrix.indptr))
    order = np.lexsort((cost, rows))
    spent = np.concatenate([[0], np.cumsum(cost[order])])
    starts = matrix.indptr[rows]
    is_affordable = spent[1:] - spent[starts] <= _SEARCH_BUDGET / n_records
    kept = order[is_affordable | (np.arange(len(order)) - starts < _FEWEST_SEARCHED_TRIGRAMS)]
    return scipy.sparse.csr_matrix((matrix.data[kept], (rows[kept], matrix.indices[kept])), shape=matrix.shape)


def _cosines(matrix: Any, left: Array, right: Array) -> Array:
    """Compute the exact similarities, on all trigrams."""
    cosines = np.empty(len(left))
    for start in range(0, len(left), _BATCH_PAIRS):
        batch = slice(start, start + _BATCH_PAIRS)
        products = matrix[left[batch]].multiply(matrix[right[batch]])
        cosines[batch] = np.asarray(products.sum(axis=1, dtype=np.float64)).ravel()
    return cosines.round(_DIGITS).clip(max=1)


def spanning_tree(pairs: Pairs, n_records: int) -> Pairs:
    """Return the maximum spanning forest: the links at which single-linkage clustering joins its groups."""
    # The pairs are sorted, so their ranks order them without ties, and identify them afterwards.
    ranks = np.arange(1, len(pairs.left) + 1)
    graph = scipy.sparse.coo_matrix((ranks, (pairs.left, pairs.right)), shape=(n_records, n_records))
    return pairs.take(np.sort(scipy.sparse.csgraph.minimum_spanning_tree(graph).data).astype(np.int64) - 1)


def components(pairs: Pairs, n_records: int) -> Array:
    """Label the connected components that these pairs form."""
    graph = scipy.sparse.coo_matrix((np.ones(len(pairs.left)), (pairs.left, pairs.right)), shape=(n_records, n_records))
    labels: Array = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return labels
