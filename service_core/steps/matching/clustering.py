"""The last stage of near-duplicate detection: pruning links before their connected components become groups.

A record is one distinct value of the key columns, and a link is a pair of records that are at least as similar as the
threshold. The two functions here drop the links that would chain different entities into one group.
"""

from typing import Any

import numpy as np

from service_core.steps.matching.neighbours import Pairs, components
from service_core.steps.matching.vectors import Vectors
from service_core.table import Array

_VAGUE_SHARE = 0.65  # a record is vague if its total TF-IDF weight is below this share of its match's
_TIE_SHARE = 0.95  # a second match with this share of the best match's similarity is a tie
_LINKAGE_SHARE = 0.9  # two clusters stay together if their mean similarity is at least this share of the threshold
_MAX_COMPONENT_SIZE = 2_000  # average linkage compares all pairs in a component, so larger ones are broken up first
_TIGHTENING_STEP = 0.05  # the threshold within an oversized component rises by this much until the component breaks up


def without_vague_bridges(pairs: Pairs, vectors: Vectors) -> Pairs:
    """Drop the links by which a vague record, one with much less TF-IDF weight than its match, would join two entities.

    `Community Center` resembles both `Austin Community Center` and `Pilsen Community Center`. Groups are first formed
    from records that are about equally detailed. A vague group then joins only its best match, and none on a tie.
    `pairs` are sorted, most similar first.
    """
    left_weight, right_weight = vectors.information[pairs.left], vectors.information[pairs.right]
    is_accepted = np.minimum(left_weight, right_weight) >= _VAGUE_SHARE * np.maximum(left_weight, right_weight)
    groups = components(pairs.take(is_accepted), len(vectors.information))
    vague_group = groups[np.where(left_weight < right_weight, pairs.left, pairs.right)]
    detailed_group = groups[np.where(left_weight < right_weight, pairs.right, pairs.left)]
    best_link: dict[int, int] = {}  # for each vague group, its first link, which is its most similar one
    tied_groups = set()
    for link in np.flatnonzero(vague_group != detailed_group).tolist():
        best = best_link.setdefault(vague_group[link], link)
        if (
            detailed_group[link] != detailed_group[best]
            and pairs.similarity[link] >= _TIE_SHARE * pairs.similarity[best]
        ):
            tied_groups.add(vague_group[link])
    is_accepted[[link for group, link in best_link.items() if group not in tied_groups]] = True
    return pairs.take(is_accepted)


def without_long_chains(pairs: Pairs, vectors: Vectors, threshold: float) -> Pairs:
    """Drop the links between parts of a component that are not alike on average.

    Connected components join A and C whenever both resemble B. Average-linkage clustering inside each component keeps
    them together only if the other pairs agree.
    """
    n_records = len(vectors.information)
    groups = components(pairs, n_records)
    raised_threshold = threshold
    while (is_oversized := np.bincount(groups) > _MAX_COMPONENT_SIZE).any():
        raised_threshold += _TIGHTENING_STEP
        pairs = pairs.take(~is_oversized[groups[pairs.left]] | (pairs.similarity >= raised_threshold))
        groups = components(pairs, n_records)
    clusters = np.zeros(n_records, dtype=int)
    members_by_group = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    for members in members_by_group:
        if len(members) > 2:
            clusters[members] = _average_linkage(vectors.matrix[members], _LINKAGE_SHARE * threshold)
    return pairs.take(clusters[pairs.left] == clusters[pairs.right])


def _average_linkage(matrix: Any, min_similarity: float) -> Array:
    """Return a cluster label for each row of unit vectors. Clusters merge down to this mean cosine similarity."""
    from scipy.cluster.hierarchy import fcluster, linkage

    similarities = (matrix @ matrix.T).toarray()[np.triu_indices(matrix.shape[0], 1)]
    if similarities.min() >= min_similarity:
        return np.zeros(matrix.shape[0], dtype=int)
    tree = linkage((1 - similarities.astype(float)).clip(min=0), "average")
    return np.asarray(fcluster(tree, 1 - min_similarity, "distance"))
