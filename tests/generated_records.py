"""Made-up customer records, some of which are entered again with typos, abbreviations and missing parts."""

import numpy as np
import pandas as pd

_SYLLABLES = [start + vowel + end for start in "bdfghklmnprstvwz" for vowel in "aeiou" for end in ("", "n", "r", "l")]
_STREET_KINDS = {"street": "st", "road": "rd", "avenue": "ave", "lane": "ln"}
_COPIES = ([0, 1, 2, 3], [0.6, 0.25, 0.1, 0.05])  # how many extra records an entity has, and how often


def _words(rng, n_words, n_draws):
    """Draw from a made-up vocabulary in which, as with real names, a few words are common and most are rare."""
    vocabulary = np.array(["".join(rng.choice(_SYLLABLES, rng.integers(2, 4))) for _ in range(n_words)])
    weights = 1 / (np.arange(n_words) + 20)
    return rng.choice(vocabulary, n_draws, p=weights / weights.sum()).tolist()


def _with_typo(rng, text):
    at = rng.integers(len(text) - 1)
    letter = chr(rng.integers(ord("a"), ord("z") + 1))
    inserted, deleted, replaced, swapped = (
        letter + text[at : at + 2],
        text[at + 1],
        letter + text[at + 1],
        text[at + 1] + text[at],
    )
    return text[:at] + [inserted, deleted, replaced, swapped][rng.integers(4)] + text[at + 2 :]


def _entered_again(rng, name, street, town):
    if rng.random() < 0.15:
        name = " ".join(reversed(name.split()))
    if rng.random() < 0.3:
        start, _, kind = street.rpartition(" ")
        street = f"{start} {_STREET_KINDS[kind]}"
    name, street, town = (_with_typo(rng, text) if rng.random() < 0.4 else text for text in (name, street, town))
    return name, street, None if rng.random() < 0.05 else town


def generated_records(n_rows, seed):
    """Return `n_rows` shuffled records with a name, a street and a town, and the number of their true `entity`."""
    rng = np.random.default_rng(seed)
    sizes = (min(n_rows, 2_000), min(2 * n_rows, 20_000), min(n_rows, 8_000), min(n_rows, 1_500))
    given_names, surnames, streets, towns = (_words(rng, size, n_rows) for size in sizes)
    kinds = rng.choice(list(_STREET_KINDS), n_rows)
    numbers = rng.integers(1, 300, n_rows)
    n_copies = rng.choice(_COPIES[0], n_rows, p=_COPIES[1])
    rows = []
    for entity in range(n_rows):
        street = f"{numbers[entity]} {streets[entity]} {kinds[entity]}"
        record = (f"{given_names[entity]} {surnames[entity]}", street, towns[entity])
        rows += [(entity, *record), *((entity, *_entered_again(rng, *record)) for _ in range(n_copies[entity]))]
        if len(rows) >= n_rows:
            break
    table = pd.DataFrame(rows[:n_rows], columns=["entity", "name", "street", "town"])
    return table.sample(frac=1, random_state=seed).reset_index(drop=True)
