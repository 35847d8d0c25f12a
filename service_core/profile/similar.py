"""Finding category labels that may be variants of one label, such as a typo, or "New York City" for "New York".

`findings` reports them as `similar_labels`. They are never merged automatically, since similar labels can have
different meanings: Austria is not Australia.
"""

import re
import unicodedata

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from service_core.labels import loose_key

_MAX_LEVELS = 1_000  # every pair is compared, so only the commonest are
_MAX_TYPO_RATIO = 0.25  # a typo is much rarer than the right spelling; two common labels are both meant
_MIN_TYPO_WORD_LENGTH = 5  # shorter words that differ in one letter are usually different words
_MAX_EDITS = 1  # a typo is one insertion, deletion, substitution or swap; more edits match too many different words
# A last word that is often left off a place or a company. The Chinese characters mean city, province and county.
_GENERIC_SUFFIX = re.compile(
    r"(?<=\w{2})( (city|county|town|province|state|inc|ltd|llc|corp|co|company|gmbh|plc)|[市省县])$"
)


def label_variants(counts: dict[str, int]) -> dict[str, str]:
    """Map each label that looks like a variant of a commoner label to that label. `counts` has each label's rows.

    Labels that differ only in case or spacing are left out, since `findings` reports those separately.
    """
    labels = sorted(counts, key=lambda label: (-counts[label], len(label), label))[:_MAX_LEVELS]
    normalised = [_normalised(label) for label in labels]
    replacements = {}
    is_close = process.cdist(normalised, normalised, scorer=OSA.distance, score_cutoff=_MAX_EDITS) <= _MAX_EDITS
    # The labels are sorted by frequency, so above the diagonal the commoner label of each pair comes first.
    for common, rare in np.argwhere(np.triu(is_close, k=1)):
        common_label, rare_label = labels[common], labels[rare]
        is_same = normalised[common] == normalised[rare] and any(map(str.isalpha, normalised[rare]))
        is_typo = counts[rare_label] <= _MAX_TYPO_RATIO * counts[common_label] and _differ_in_a_word(
            normalised[common], normalised[rare]
        )
        if (
            (is_same or is_typo)
            and loose_key(common_label) != loose_key(rare_label)
            and common_label not in replacements
            and rare_label not in replacements
        ):
            replacements[rare_label] = common_label
    return replacements


def _normalised(label: str) -> str:
    """Normalise a label: drop accents, joining punctuation, and a generic last word such as "City"."""
    text = "".join(c for c in unicodedata.normalize("NFKD", loose_key(label)) if not unicodedata.combining(c))
    text = re.sub(r"(?<=[^\W\d])[-_](?=\w)", " ", re.sub(r"(?<=[^\W\d])[.,']", "", text))
    return _GENERIC_SUFFIX.sub("", text)


def _differ_in_a_word(a: str, b: str) -> bool:
    """Whether the difference between two labels looks like a typo inside a long word.

    A different first or last character does not count, and nor do short words or digits: "Type A" and "Type B", or
    "zone1" and "zone2", are different labels.
    """
    words = set(a.split()) ^ set(b.split())
    only_last_letter_differs = len(a) == len(b) and a[:-1] == b[:-1]
    are_long = all(len(word) >= _MIN_TYPO_WORD_LENGTH and word.isalpha() for word in words)
    return not only_last_letter_differs and bool(words) and are_long and a[:1] == b[:1]
