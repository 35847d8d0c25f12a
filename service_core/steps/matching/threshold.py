"""Choosing the similarity threshold of near-duplicate detection from the data, for `similarity: auto`.

A record is one distinct value of the key columns, and a link is a pair of records with their cosine similarity. In the
maximum spanning tree of the links, the histogram of similarities has up to two modes. Links between different entities
thin out as similarity rises, and links between duplicates form a second mode above them. The threshold goes in the
valley between the two. A table without duplicates has no second mode, and gets the threshold 1.
"""

import re

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz import fuzz

from service_core.steps.matching.neighbours import Pairs
from service_core.steps.matching.vectors import Records
from service_core.table import Array

_CANDIDATE_THRESHOLDS = np.arange(50, 96) / 100  # below 0.5, two records have less in common than they have apart
_WINDOW = 0.1  # the density of links is their number in a window of this width
# The modes on either side must be this many times as dense as the valley, which sampling noise seldom achieves.
_MIN_PEAK_RATIO_BELOW = 1.5
_MIN_PEAK_RATIO_ABOVE = 2
# A link counts as a typo, or as a slight typo, from these edit similarities, on a scale of 0 to 100.
_TYPO_SCORE = 85  # about one typo in seven characters
_SLIGHT_TYPO_SCORE = 90  # Austria and Australia, which are different things, score 88
# The share of the links above a threshold that must be typos. It is about half of the share among real duplicates, and
# more than the share among different entities with similar names.
_MIN_TYPO_SHARE = 0.15
_HIGH_THRESHOLD = 0.8  # from here on, one typo is evidence enough
_MIN_TYPO_LINKS = 3  # below _HIGH_THRESHOLD, fewer typos than this may be chance
_NEARLY_ALL_SHARE = 0.9


def choose_threshold(tree: Pairs, records: Records) -> float:
    """Return the threshold that best separates the duplicates' links from the others, or 1 if none does.

    A candidate qualifies if the links above it form a second mode and look like typos. Its score is the number of links
    above it, divided by one more than the number close to it. Of several with the best score, the middle one wins.
    """
    eligible_links = tree.at_least(_CANDIDATE_THRESHOLDS[0])
    edit_similarities = _edit_similarities(eligible_links, records)
    sorted_similarities = np.sort(tree.similarity)
    window_centres = np.arange(15, 100) / 100
    densities = _count_between(sorted_similarities, window_centres - _WINDOW / 2, window_centres + _WINDOW / 2)
    scores = np.zeros(len(_CANDIDATE_THRESHOLDS))
    for position, threshold in enumerate(_CANDIDATE_THRESHOLDS):
        is_above = eligible_links.similarity >= threshold
        n_above = int(is_above.sum())
        n_typos = int((edit_similarities[is_above] >= _TYPO_SCORE).sum())
        density = densities[window_centres == threshold][0]
        peak_below = densities[window_centres < threshold].max()
        peak_above = densities[window_centres > threshold].max()
        is_in_valley = density <= max(1, min(peak_below / _MIN_PEAK_RATIO_BELOW, peak_above / _MIN_PEAK_RATIO_ABOVE))
        # Keys that differ only in case or punctuation were collapsed into one record, so they have no link. They
        # count as links above a high threshold, since they show that the table has near copies.
        is_high = threshold >= _HIGH_THRESHOLD
        n_respelt = records.n_respelt if is_high and n_above else 0
        # A tail that keeps thinning out has no more links above a point than just below it.
        n_just_below = _count_between(sorted_similarities, threshold - _WINDOW, threshold)
        is_second_mode = n_above + n_respelt > 2 * n_just_below and n_typos + n_respelt > n_just_below
        # Namesakes, neighbours and numbered series form modes too, but their differences are not typos.
        has_typos = n_typos >= max(_MIN_TYPO_SHARE * n_above, 1 if is_high else _MIN_TYPO_LINKS)
        # Where nearly every link is a slight typo, neither a clear valley nor many links are needed.
        are_all_typos = (edit_similarities[is_above] >= _SLIGHT_TYPO_SCORE).sum() > _NEARLY_ALL_SHARE * n_above
        if is_second_mode and (are_all_typos or (is_in_valley and has_typos)):
            scores[position] = n_above / (1 + density)
    if not scores.any():
        return 1.0
    best = _CANDIDATE_THRESHOLDS[scores == scores.max()]
    return float(best[len(best) // 2])


def _count_between(ordered: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Count the sorted values from `low` up to, but not including, `high`."""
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
    """Score two texts from 0 to 100 by edit distance, allowing for word order and a dropped ending.

    The score is 0 unless all the numbers in one text also occur in the other: `Flat 12` is no typo of `Flat 13`.
    """
    fewer_numbers, more_numbers = sorted((set(re.findall(r"\d+", text)) for text in (left, right)), key=len)
    if not fewer_numbers <= more_numbers:
        return 0
    shorter, longer = sorted((left, right), key=len)
    is_cut_short = longer.startswith(shorter) and len(shorter) >= len(longer) / 2  # Acme Corp, Acme Corporation
    return max(fuzz.ratio(left, right), fuzz.token_sort_ratio(left, right), _TYPO_SCORE if is_cut_short else 0)
