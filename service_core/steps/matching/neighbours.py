"""The candidate search of near-duplicate detection: finding similar records without comparing all pairs.

A record is one distinct value of the key columns. `matrix` has one sparse, unit-length row of trigram TF-IDF weights
for each record, so the product of two rows is their cosine similarity. The pairs that are found form a graph, whose
spanning tree and connected components are also computed here.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from service_core.table import Array

_NEIGHBOURS = 20
_MIN_SIMILARITY = 0.1  # a less similar pair is no match, and does not affect the choice of the threshold
_DIGITS = 5  # float32 sums are not more exact than this, and equal records must come out at exactly 1
# Looking up one trigram of one record costs as many steps as there are records with that trigram. This caps the sum.
_SEARCH_BUDGET = 300_000_000
_MIN_SEARCHED_TRIGRAMS = 4  # for each record, even if they exceed its share of the budget
_BATCH_PAIRS = 100_000  # the pairs whose exact similarity is computed at once, which bounds the memory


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
    neighbours = sp_matmul_topn(_rarest_trigrams(matrix), matrix.T.tocsr(), min(_NEIGHBOURS + 1, n_records)).tocoo()
    low = np.minimum(neighbours.row, neighbours.col).astype(np.int64)
    high = np.maximum(neighbours.row, neighbours.col)
    # Encode each pair as one integer, to remove the pairs that were found from both sides.
    left, right = np.divmod(np.unique((low * n_records + high)[low < high]), n_records)
    similarity = _cosines(matrix, left, right)
    return Pairs(left, right, similarity).take(np.argsort(-similarity, kind="stable")).at_least(_MIN_SIMILARITY)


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
    order = np.lexsort((cost, rows))  # record by record, with each record's rarest trigram first
    cumulative_cost = np.concatenate([[0], np.cumsum(cost[order])])
    row_starts = matrix.indptr[rows]
    is_affordable = cumulative_cost[1:] - cumulative_cost[row_starts] <= _SEARCH_BUDGET / n_records
    searched = order[is_affordable | (np.arange(len(order)) - row_starts < _MIN_SEARCHED_TRIGRAMS)]
    return scipy.sparse.csr_matrix(
        (matrix.data[searched], (rows[searched], matrix.indices[searched])), shape=matrix.shape
    )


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
    """Return each record's connected component in the graph of these pairs. An unpaired record has its own."""
    graph = scipy.sparse.coo_matrix((np.ones(len(pairs.left)), (pairs.left, pairs.right)), shape=(n_records, n_records))
    labels: Array = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return labels
