"""Upper bounds on the work that text causes, to decide whether a request is small enough to run in a thread.

A single cell can be long, so counting rows is not enough. Cost is counted in arithmetic operations (ops).
"""

import math
import re
from typing import Any

# A counted repetition in a regular expression: {n}, {n,} or {m,n}. The group captures n.
_REPETITION = re.compile(r"\{(?:\d*,)?(\d{1,4}),?\}")
_MAX_REPETITIONS = 1_000  # the limit of RE2, the regex engine, which also applies to the product of nested counts
_ASCII = bytes(range(128))
# Unicode normalisation turns U+FDFA, which is two bytes in UTF-16, into 18 characters. Nothing expands further.
_MAX_EXPANSION = 18


def max_characters(content: bytes) -> int:
    """Bound the number of characters in a file after Unicode normalisation, whatever its encoding."""
    non_ascii_bytes = len(content.translate(None, _ASCII))
    json_escapes = content.count(b"\\u")
    return len(content) + _MAX_EXPANSION * (non_ascii_bytes // 2 + json_escapes)


def pattern_ops(document: Any) -> int:
    """Bound the operations per character of input that the regular expressions and formulas in `document` take.

    `document` is a spec or a fitted pipeline as parsed JSON, which is searched recursively. The result is 0 if it has
    no such expression.
    """
    if isinstance(document, list):
        return sum(pattern_ops(item) for item in document if isinstance(item, dict))
    if not isinstance(document, dict):
        return 0
    formulas = document.get("derive")
    expressions = [document.get("pattern"), document.get("formula")]
    expressions += formulas.values() if isinstance(formulas, dict) else ()
    own_ops = sum(_expanded_length(expression) for expression in expressions if isinstance(expression, str))
    return own_ops + sum(map(pattern_ops, document.values()))


def _expanded_length(expression: str) -> int:
    """Bound the size of a compiled pattern. RE2 writes out counted repetitions, and may visit all of them."""
    repetitions = math.prod(max(int(count), 1) for count in _REPETITION.findall(expression))
    return len(expression) * min(repetitions, _MAX_REPETITIONS)
