"""Encoding free text by latent semantic analysis: TF-IDF of character n-grams, reduced by a truncated SVD."""

from functools import cache, cached_property, lru_cache
from typing import Any, Literal, Self

import numpy as np
import scipy
from pydantic import model_validator

from service_core.documents.base import Document
from service_core.labels import fold_label
from service_core.problems import counted
from service_core.steps.base import Learned, Show
from service_core.steps.encodings.placing import expand
from service_core.table import Array, Column, Table, claim_name

_BUCKETS = 1 << 20
_MOST_GRAMS = 6_000
_MOST_CHARACTERS = 5_000
_MOST_FITTED_TEXTS = 5_000
_FEW_TEXTS = 200
_SPREAD = 0.25  # the standard deviation of a typical output, which is about that of a one-hot column
_DIGITS = 5  # more would only make the pipeline larger


class Topics(Document):
    """One text column. N-grams are hashed, so none of the text is kept."""

    grams: list[int]
    """The buckets, by scikit-learn's `HashingVectorizer`, of the commonest runs of 1 to 4 characters."""
    idf: list[float]
    """Each n-gram's inverse document frequency. A text is the vector of (1 + log count) × idf, scaled to length 1."""
    components: dict[str, list[float]]
    """Each output column's weights on that vector."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(len(each) != len(self.grams) for each in (self.idf, *self.components.values())):
            raise ValueError("`grams`, `idf` and each component must be equally long.")
        return self

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array]:
        weights = np.array(list(self.components.values())).reshape(len(self.components), len(self.grams))
        return np.array(self.grams, dtype=int), np.array(self.idf), np.ascontiguousarray(weights.T)

    def encode(self, column: Column, sources: tuple[str, ...]) -> dict[str, Column]:
        grams, idf, weights = self._arrays
        codes, rows = np.unique(column.values, return_inverse=True)
        scores = (_weighted(_counts(column.levels)[codes][:, grams], idf) @ weights)[rows].T.copy()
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

    def in_words(self, name: str, show: Show) -> str | None:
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
        analyzer="char_wb", ngram_range=(1, 4), n_features=_BUCKETS, alternate_sign=False, norm=None
    )


def _count(texts: tuple[str, ...]) -> Any:
    """Return 1 + log(count) for each text's n-grams, with an empty last row for the code -1 of a missing value."""
    counts = _hasher().transform([*(fold_label(text[:_MOST_CHARACTERS]) for text in texts), ""])
    counts.data = 1 + np.log(counts.data)
    return counts


# Counting is slow and fits nothing, so a job's folds can share the result. Small batches bypass this cache.
_count_once = lru_cache(maxsize=8)(_count)


def _counts(texts: tuple[str, ...]) -> Any:
    return _count(texts) if len(texts) <= _FEW_TEXTS else _count_once(texts)


def _weighted(counts: Any, idf: Array) -> Any:
    """Multiply the counts by the inverse document frequencies, and scale each row to length 1."""
    vectors = counts @ scipy.sparse.diags(idf)
    lengths = np.sqrt(np.asarray(vectors.power(2).sum(axis=1)).ravel())
    return scipy.sparse.diags(1 / np.where(lengths > 0, lengths, 1)) @ vectors


def topics_for(name: str, column: Column, n_components: int, seed: int, taken: set[str]) -> Topics:
    """Fit TF-IDF and a truncated SVD on a sample of one text column. `taken` holds the names that are in use."""
    from sklearn.utils.extmath import randomized_svd

    counts = _counts(column.levels)[column.values[:: 1 + len(column.values) // _MOST_FITTED_TEXTS]]
    buckets, frequencies = np.unique(counts.indices, return_counts=True)
    commonest = np.sort(np.argsort(-frequencies, kind="stable")[:_MOST_GRAMS])
    grams = buckets[commonest]
    idf = (1 + np.log((1 + counts.shape[0]) / (1 + frequencies[commonest]))).round(_DIGITS)
    vectors = _weighted(counts[:, grams], idf)
    n_components = min(n_components, *vectors.shape)
    if not n_components:
        return Topics(grams=[], idf=[], components={})
    _, _, directions = randomized_svd(vectors.astype(np.float32), n_components, n_iter=2, random_state=seed)
    spread = (vectors @ directions.T).var(axis=0).mean() ** 0.5
    weights = (directions.astype(float) * (_SPREAD / spread if spread > 1e-6 else 1)).round(_DIGITS)
    components = {claim_name(f"{name}_text_{n}", taken): row for n, row in enumerate(weights.tolist(), 1)}
    return Topics(grams=grams.tolist(), idf=idf.tolist(), components=components)
