"""Choosing the similarity threshold from the data.

The links of the maximum spanning tree are of two kinds. Links between different entities thin out as similarity rises,
and links between duplicates form a second mode above them. The threshold goes in the valley between the two. A table
without duplicates has no second mode, and gets the threshold 1.
"""

import re

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz import fuzz

from service_core.steps.matching.neighbours import Pairs
from service_core.steps.matching.vectors import Records
from service_core.table import Array

_CANDIDATES = np.arange(50, 96) / 100  # below 0.5, two records have less in common than they have apart
_WINDOW = 0.1  # the density of links is their number in a window of this width
# The modes on either side must be this many times as dense as the valley, which sampling noise seldom achieves.
_RISE_BELOW = 1.5
_RISE_ABOVE = 2
_TYPO = 85  # the edit similarity of about one typo in seven characters
_SLIGHT_TYPO = 90  # Austria and Australia have 88
_LEAST_TYPO_SHARE = 0.15  # about half of what real duplicates have, and more than namesakes have
_SURE_SIMILARITY = 0.8
_FEW_LINKS = 3  # below _SURE_SIMILARITY, fewer links than this may be chance


def choose_threshold(tree: Pairs, records: Records) -> float:
    """Return the threshold that best separates the duplicates' mode from the other links, or 1 if there is no such
    mode.

    A candidate qualifies if the links above it form a second mode and look like typos. Its score is the number of links
    above it, divided by one more than the number close to it.
    """
    strong = tree.at_least(_CANDIDATES[0])
    edit_similarities = _edit_similarities(strong, records)
    ordered = np.sort(tree.similarity)
    centres = np.arange(15, 100) / 100
    densities = _count_between(ordered, centres - _WINDOW / 2, centres + _WINDOW / 2)
    scores = np.zeros(len(_CANDIDATES))
    for position, threshold in enumerate(_CANDIDATES):
        is_above = strong.similarity >= threshold
        n_above = int(is_above.sum())
        n_typos = int((edit_similarities[is_above] >= _TYPO).sum())
        density = densities[centres == threshold][0]
        peak_below = densities[centres < threshold].max()
        peak_above = densities[centres > threshold].max()
        is_in_valley = density <= max(1, min(peak_below / _RISE_BELOW, peak_above / _RISE_ABOVE))
        # Keys that differ only in case or punctuation show that the table has near copies at the top of the scale.
        is_sure = threshold >= _SURE_SIMILARITY
        n_respelt = records.n_respelt if is_sure and n_above else 0
        # A tail that keeps thinning out has no more links above a point than just below it.
        n_just_below = _count_between(ordered, threshold - _WINDOW, threshold)
        is_second_mode = n_above + n_respelt > 2 * n_just_below and n_typos + n_respelt > n_just_below
        # Namesakes, neighbours and numbered series form modes too, but their differences are not typos.
        has_typos = n_typos >= max(_LEAST_TYPO_SHARE * n_above, 1 if is_sure else _FEW_LINKS)
        # Where nearly every link is a slight typo, neither a clear valley nor many links are needed.
        are_all_typos = (edit_similarities[is_above] >= _SLIGHT_TYPO).sum() > 0.9 * n_above
        if is_second_mode and (are_all_typos or (is_in_valley and has_typos)):
            scores[position] = n_above / (1 + density)
    if not scores.any():
        return 1.0
    best = _CANDIDATES[scores == scores.max()]
    return float(best[len(best) // 2])


def _count_between(ordered: Array, low: ArrayLike, high: ArrayLike) -> Array:
    return np.asarray(np.searchsorted(ordered, high) - np.searchsorted(ordered, low))


def _edit_similarities(pairs: Pairs, records: Records) -> Array:
    """Score from 0 to 100 how much each pair looks like one text that was typed twice.

    The identifying columns are also scored by themselves, since a long shared country name makes any pair look close.
    """
    scores = np.full(len(pairs.left), 100.0)
    for columns in {tuple(range(len(records.columns))), tuple(records.identifying)}:
        texts = zip(records.texts(pairs.left, columns), records.texts(pairs.right, columns), strict=True)
        scores = np.minimum(scores, [_edit_similarity(left, right) for left, right in texts])
    return scores


def _edit_similarity(left: str, right: str) -> float:
    """Compare two texts by edit distance, allowing for word order and a dropped ending. Different numbers give 0."""
    fewer, more = sorted((set(re.findall(r"\d+", text)) for text in (left, right)), key=len)
    if not fewer <= more:
        return 0
    shorter, longer = sorted((left, right), key=len)
    is_cut_short = longer.startswith(shorter) and len(shorter) >= len(longer) / 2  # as Acme Corp is
    return max(fuzz.ratio(left, right), fuzz.token_sort_ratio(left, right), _TYPO if is_cut_short else 0)
