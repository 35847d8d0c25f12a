"""Pruning pairs of similar records (distinct keys) before their connected components become duplicate groups.

A link is one such pair. Two guards drop the links that would chain different entities into one group.
"""

from typing import Any

import numpy as np

from service_core.steps.matching.neighbours import Pairs, components
from service_core.steps.matching.vectors import Vectors
from service_core.table import Array

_VAGUE_SHARE = 0.65  # a record with less than this share of another's information is vague beside it
_TIE_SHARE = 0.95  # a second group that is this close to the best one makes a vague record ambiguous
_MEAN_SHARE = 0.9  # of the threshold: the lowest mean similarity at which two parts of a group stay together
_LARGEST_COMPONENT = 2_000  # average linkage compares all pairs in a component, so larger ones are broken up first
_TIGHTENING_STEP = 0.05


def without_vague_bridges(pairs: Pairs, vectors: Vectors) -> Pairs:
    """Drop the links by which a vague record, one with much less TF-IDF weight than its match, would join two entities.

    `Community Center` resembles both `Austin Community Center` and `Pilsen Community Center`. Groups are first formed
    from records that are about equally detailed. A vague group then joins only its best match, and none on a tie.
    `pairs` are sorted, most similar first.
    """
    left, right = vectors.information[pairs.left], vectors.information[pairs.right]
    is_accepted = np.minimum(left, right) >= _VAGUE_SHARE * np.maximum(left, right)
    groups = components(pairs.take(is_accepted), len(vectors.information))
    vague = groups[np.where(left < right, pairs.left, pairs.right)]
    detailed = groups[np.where(left < right, pairs.right, pairs.left)]
    best_link: dict[int, int] = {}
    ambiguous = set()
    for link in np.flatnonzero(vague != detailed).tolist():
        best = best_link.setdefault(vague[link], link)
        if detailed[link] != detailed[best] and pairs.similarity[link] >= _TIE_SHARE * pairs.similarity[best]:
            ambiguous.add(vague[link])
    is_accepted[[link for group, link in best_link.items() if group not in ambiguous]] = True
    return pairs.take(is_accepted)


def without_long_chains(pairs: Pairs, vectors: Vectors, threshold: float) -> Pairs:
    """Drop the links between parts of a component that are not alike on average.

    Connected components join A and C whenever both resemble B. Average-linkage clustering inside each component keeps
    them together only if the other pairs agree.
    """
    n_records = len(vectors.information)
    groups = components(pairs, n_records)
    tighter = threshold
    while (is_huge := np.bincount(groups) > _LARGEST_COMPONENT).any():
        tighter += _TIGHTENING_STEP
        pairs = pairs.take(~is_huge[groups[pairs.left]] | (pairs.similarity >= tighter))
        groups = components(pairs, n_records)
    parts = np.zeros(n_records, dtype=int)
    for members in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]):
        if len(members) > 2:
            parts[members] = _average_linkage(vectors.matrix[members], _MEAN_SHARE * threshold)
    return pairs.take(parts[pairs.left] == parts[pairs.right])


def _average_linkage(matrix: Any, least_similarity: float) -> Array:
    from scipy.cluster.hierarchy import fcluster, linkage

    similarities = (matrix @ matrix.T).toarray()[np.triu_indices(matrix.shape[0], 1)]
    if similarities.min() >= least_similarity:
        return np.zeros(matrix.shape[0], dtype=int)
    tree = linkage((1 - similarities.astype(float)).clip(min=0), "average")
    return np.asarray(fcluster(tree, 1 - least_similarity, "distance"))
