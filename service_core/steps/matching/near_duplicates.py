"""Finding the rows of a table that describe the same thing in slightly different words.

Rows with the same normalised key form one record. Two records are linked if the cosine similarity of their trigram
TF-IDF vectors reaches a threshold, and each connected component of the links is a group of duplicates.
"""

from typing import Literal, NamedTuple

import numpy as np

from service_core import limits
from service_core.documents.duplicates import NearDuplicates, SimilarPair
from service_core.formats.values.cells import as_text
from service_core.problems import require_at_most
from service_core.steps.matching.clustering import without_long_chains, without_vague_bridges
from service_core.steps.matching.neighbours import Pairs, components, nearest_pairs, spanning_tree
from service_core.steps.matching.threshold import choose_threshold
from service_core.steps.matching.vectors import MAX_CELL_CHARACTERS, Records, distinct_records, vectorise
from service_core.table import Array, Column, Table

_N_EXAMPLE_PAIRS = 10
_NUMBER_CHARACTERS = 10  # a typical length for a number or a date, which saves writing them out just to count
_POINTER = "/spec/duplicates/similarity"
_NO_PAIRS = Pairs(np.array([], dtype=int), np.array([], dtype=int), np.array([]))


class Matches(NamedTuple):
    """The groups of near duplicates, and a summary of them for the user."""

    first: Array  # for each row, the position of the first row of its group
    summary: NearDuplicates


class _Links(NamedTuple):
    """The similarity threshold, the pairs of records that were compared, and those accepted as duplicates."""

    threshold: float
    candidates: Pairs  # every pair that was compared, most similar first
    accepted: Pairs


def find_near_duplicates(table: Table, key: list[str], similarity: float | Literal["auto"]) -> Matches:
    """Group the rows whose `key` columns are at least this similar."""
    check_size(table, key)
    records = distinct_records([table[name] for name in key])
    links = _link_records(records, similarity)
    group_of_record = components(links.accepted, len(records)) if len(records) else np.array([], dtype=int)
    has_key = records.of_row >= 0
    first = np.arange(len(table))
    group_of_row = group_of_record[records.of_row[has_key]]
    first[has_key] = first[has_key][_first_occurrences(group_of_row)]

    sizes = np.bincount(first, minlength=1)
    # The links that hold the groups together. The least similar of them are shown, for the user to judge the threshold.
    tree = spanning_tree(links.accepted, len(records)) if len(records) else _NO_PAIRS
    least_similar_first = tree.take(np.arange(len(tree.left))[::-1])
    summary = NearDuplicates(
        key=key,
        threshold=links.threshold,
        automatic=similarity == "auto",
        groups=int((sizes > 1).sum()),
        grouped_rows=int(sizes[sizes > 1].sum()),
        largest_group=int(sizes.max()),
        weakest_accepted=_example_pairs(least_similar_first, table.only(key), records),
        strongest_rejected=_example_pairs(_between_groups(links.candidates, group_of_record), table.only(key), records),
    )
    return Matches(first, summary)


def check_size(table: Table, key: list[str]) -> None:
    """Refuse a table that is too large to match, before any work is done."""
    fix = "Split the table by a column such as the region, or match exactly by leaving out `similarity`."
    require_at_most(len(table), limits.SIMILARITY_ROWS, "The number of rows for `similarity`", fix, _POINTER)
    n_characters = sum(_count_characters(table[name]) for name in key)
    fix = "Use fewer or shorter `key` columns, or fewer rows."
    require_at_most(n_characters, limits.SIMILARITY_CHARACTERS, "The number of characters in the keys", fix, _POINTER)


def _count_characters(column: Column) -> int:
    if not column.has_levels:
        return _NUMBER_CHARACTERS * len(column.values)
    return int(column.per_row([min(len(level), MAX_CELL_CHARACTERS) for level in column.levels], missing=0).sum())


def _link_records(records: Records, similarity: float | Literal["auto"]) -> _Links:
    """Decide which pairs of records are duplicates.

    Of the pairs above the threshold, `without_vague_bridges` drops those by which a short, generic record would join
    two different entities. With `auto`, `without_long_chains` also splits groups whose members are not alike on
    average.
    """
    if len(records) < 2:
        return _Links(threshold=1.0 if similarity == "auto" else similarity, candidates=_NO_PAIRS, accepted=_NO_PAIRS)
    vectors = vectorise(records)
    candidates = nearest_pairs(vectors.matrix)
    if similarity != "auto":
        accepted = without_vague_bridges(candidates.at_least(similarity), vectors)
        return _Links(threshold=similarity, candidates=candidates, accepted=accepted)
    threshold = choose_threshold(spanning_tree(candidates, len(records)), records)
    # A threshold of 1 means that the data shows no near duplicates. No pair is accepted then, even at similarity 1,
    # because different texts can have the same trigrams.
    accepted = without_vague_bridges(candidates.at_least(threshold), vectors) if threshold < 1 else _NO_PAIRS
    return _Links(
        threshold=threshold, candidates=candidates, accepted=without_long_chains(accepted, vectors, threshold)
    )


def _first_occurrences(labels: Array) -> Array:
    """Return, for each element, the position of the first element with the same label."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    positions: Array = first[inverse]
    return positions


def _between_groups(pairs: Pairs, groups: Array) -> Pairs:
    """Keep the most similar pair between each two different groups. `pairs` must be sorted, most similar first."""
    left, right = groups[pairs.left].astype(np.int64), groups[pairs.right]
    group_pair_ids = np.minimum(left, right) * len(groups) + np.maximum(left, right)
    is_first = _first_occurrences(group_pair_ids) == np.arange(len(left))
    return pairs.take(is_first & (left != right))


def _example_pairs(pairs: Pairs, keys: Table, records: Records) -> list[SimilarPair]:
    """Describe the first few pairs by their source rows and their cells."""
    examples = []
    for left, right, similarity in zip(*(array[:_N_EXAMPLE_PAIRS] for array in pairs), strict=True):
        rows = keys.take(np.sort([np.argmax(records.of_row == record) for record in (left, right)]))
        by_column = [as_text(column).to_list() for column in rows.columns.values()]
        values = [[cell and cell[:MAX_CELL_CHARACTERS] for cell in cells] for cells in zip(*by_column, strict=True)]
        examples.append(SimilarPair(rows=rows.index.tolist(), similarity=round(similarity, 4), values=values))
    return examples
