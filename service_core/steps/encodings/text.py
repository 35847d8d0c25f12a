"""The `tfidf` method of `encode`, which turns free text into numbers by latent semantic analysis.

A text becomes a TF-IDF vector of hashed character n-grams, which a truncated SVD reduces to a few components, called
topics here. `fit_topics` learns them for one column, and `TextTopics` stores and applies them.
"""

from functools import cache, cached_property, lru_cache
from typing import Any, Literal, Self

import numpy as np
import scipy
from pydantic import model_validator

from service_core.documents.base import Document
from service_core.labels import loose_key
from service_core.problems import counted
from service_core.steps.base import Learned, ValueFormatter
from service_core.steps.encodings.placing import expand
from service_core.table import Array, Column, Table, claim_name

_HASH_BUCKETS = 1 << 20
_MAX_NGRAMS = 6_000  # the commonest are kept; the stored pipeline has a weight for each, in every component
_MAX_CHARACTERS = 5_000  # only the start of a longer text is read
_MAX_FITTED_TEXTS = 5_000  # a longer column is fitted on evenly spaced rows, which bounds the time of the SVD
_MAX_UNCACHED_TEXTS = 200
_OUTPUT_SD = 0.25  # the standard deviation of a typical output, which is about that of a one-hot column
_DIGITS = 5  # the decimals that are stored; more would only make the pipeline larger


class Topics(Document):
    """The fitted encoding of one text column. N-grams are hashed, so none of the text is kept."""

    grams: list[int]
    """The buckets, by scikit-learn's `HashingVectorizer`, of the commonest runs of 1 to 4 characters."""
    idf: list[float]
    """Each n-gram's inverse document frequency. A text is the vector of (1 + log count) × idf, scaled to length 1."""
    components: dict[str, list[float]]
    """Each output column's weights on that vector."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(len(values) != len(self.grams) for values in (self.idf, *self.components.values())):
            raise ValueError("`grams`, `idf` and each component must be equally long.")
        return self

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array]:
        """`grams`, `idf` and `components` as arrays. The last has one row for each n-gram."""
        weights = np.array(list(self.components.values())).reshape(len(self.components), len(self.grams))
        return np.array(self.grams, dtype=int), np.array(self.idf), np.ascontiguousarray(weights.T)

    def encode(self, column: Column, sources: tuple[str, ...]) -> dict[str, Column]:
        grams, idf, weights = self._arrays
        codes, rows = np.unique(column.values, return_inverse=True)
        # Each distinct text is projected once, and `rows` then spreads the results over the table's rows.
        vectors = _tfidf_vectors(_log_counts(column.levels)[codes][:, grams], idf)
        scores = (vectors @ weights)[rows].T.copy()
        outputs = zip(self.components, scores, strict=True)
        return {name: Column("encoded", values, sources=sources) for name, values in outputs}


class TextTopics(Learned):
    """Free text as numbers."""

    step: Literal["encode"]
    """The step."""
    method: Literal["tfidf"]
    """The method."""
    columns: dict[str, Topics]
    """Each column's n-grams and components."""

    def apply(self, table: Table) -> Table:
        return expand(table, self.columns, lambda name: self.columns[name].encode(table[name], table.sources_of(name)))

    def describe(self, name: str, show: ValueFormatter) -> str | None:
        topics = self.columns[name]
        return (
            f"{counted(len(topics.grams), 'run')} of characters, reduced to {counted(len(topics.components), 'column')}"
        )

    def encoded_columns(self) -> list[str]:
        return list(self.columns)

    @property
    def is_reversible(self) -> bool:
        return False


@cache
def _hasher() -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(
        analyzer="char_wb", ngram_range=(1, 4), n_features=_HASH_BUCKETS, alternate_sign=False, norm=None
    )


def _compute_log_counts(texts: tuple[str, ...]) -> Any:
    """Return 1 + log(count) for each text's n-grams, with an empty last row for the code -1 of a missing value."""
    counts = _hasher().transform([*(loose_key(text[:_MAX_CHARACTERS]) for text in texts), ""])
    counts.data = 1 + np.log(counts.data)
    return counts


# Counting is slow and fits nothing, so a job's folds can share the result. Small batches bypass this cache.
_cached_log_counts = lru_cache(maxsize=8)(_compute_log_counts)


def _log_counts(texts: tuple[str, ...]) -> Any:
    return _compute_log_counts(texts) if len(texts) <= _MAX_UNCACHED_TEXTS else _cached_log_counts(texts)


def _tfidf_vectors(counts: Any, idf: Array) -> Any:
    """Multiply the counts by the inverse document frequencies, and scale each row to length 1."""
    vectors = counts @ scipy.sparse.diags(idf)
    lengths = np.sqrt(np.asarray(vectors.power(2).sum(axis=1)).ravel())
    return scipy.sparse.diags(1 / np.where(lengths > 0, lengths, 1)) @ vectors


def fit_topics(name: str, column: Column, n_components: int, seed: int, taken: set[str]) -> Topics:
    """Fit TF-IDF and a truncated SVD on a sample of one text column. `taken` holds the names that are in use."""
    from sklearn.utils.extmath import randomized_svd

    stride = 1 + len(column.values) // _MAX_FITTED_TEXTS
    counts = _log_counts(column.levels)[column.values[::stride]]
    buckets, document_frequencies = np.unique(counts.indices, return_counts=True)
    commonest = np.sort(np.argsort(-document_frequencies, kind="stable")[:_MAX_NGRAMS])
    grams = buckets[commonest]
    idf = (1 + np.log((1 + counts.shape[0]) / (1 + document_frequencies[commonest]))).round(_DIGITS)
    vectors = _tfidf_vectors(counts[:, grams], idf)
    n_components = min(n_components, *vectors.shape)
    if not n_components:
        return Topics(grams=[], idf=[], components={})
    _, _, directions = randomized_svd(vectors.astype(np.float32), n_components, n_iter=2, random_state=seed)
    typical_sd = (vectors @ directions.T).var(axis=0).mean() ** 0.5
    weights = (directions.astype(float) * (_OUTPUT_SD / typical_sd if typical_sd > 1e-6 else 1)).round(_DIGITS)
    components = {claim_name(f"{name}_text_{n}", taken): row for n, row in enumerate(weights.tolist(), 1)}
    return Topics(grams=grams.tolist(), idf=idf.tolist(), components=components)
