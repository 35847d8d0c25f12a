"""Labels that may be one and the same. They are only ever suggested: Austria is not Australia."""

import re
import unicodedata

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from service_core.labels import fold_label

_MAX_LEVELS = 1_000  # every pair is compared, so only the commonest are
_MAX_TYPO_RATIO = 0.25  # a typo is much rarer than the right spelling; two common labels are both meant
_MIN_TYPO_WORD_LENGTH = 5  # shorter words that differ in one letter are usually different words
_ENDING = re.compile(r"(?<=\w{2})( (city|county|town|province|state|inc|ltd|llc|corp|co|company|gmbh|plc)|[市省县])$")


def near_names(counts: dict[str, int]) -> dict[str, str]:
    """Map each label that looks like a variant of a commoner one to that one. Case and spacing are ignored."""
    labels = sorted(counts, key=lambda label: (-counts[label], len(label), label))[:_MAX_LEVELS]
    keys = [_key(label) for label in labels]
    found = {}
    for common, rare in np.argwhere(np.triu(process.cdist(keys, keys, scorer=OSA.distance, score_cutoff=1) <= 1, 1)):
        common_label, rare_label = labels[common], labels[rare]
        is_same = keys[common] == keys[rare] and any(map(str.isalpha, keys[rare]))
        is_typo = counts[rare_label] <= _MAX_TYPO_RATIO * counts[common_label] and _differ_in_a_word(
            keys[common], keys[rare]
        )
        if (
            (is_same or is_typo)
            and fold_label(common_label) != fold_label(rare_label)
            and common_label not in found
            and rare_label not in found
        ):
            found[rare_label] = common_label
    return found


def _key(label: str) -> str:
    """Normalise a label: drop accents, joining punctuation, and a generic last word such as "City"."""
    text = "".join(c for c in unicodedata.normalize("NFKD", fold_label(label)) if not unicodedata.combining(c))
    text = re.sub(r"(?<=[^\W\d])[-_](?=\w)", " ", re.sub(r"(?<=[^\W\d])[.,']", "", text))
    return _ENDING.sub("", text)


def _differ_in_a_word(a: str, b: str) -> bool:
    """Whether two labels differ inside a long word, unlike "Type A" and "Type B", or "zone1" and "zone2"."""
    words = set(a.split()) ^ set(b.split())
    only_last_letter_differs = len(a) == len(b) and a[:-1] == b[:-1]
    are_long = all(len(word) >= _MIN_TYPO_WORD_LENGTH and word.isalpha() for word in words)
    return not only_last_letter_differs and bool(words) and are_long and a[:1] == b[:1]
