"""The spellings of a language model's words, which let a search judge an unfinished word."""

from collections.abc import Sequence

import numpy as np

from asr.lm.arpa import MARKERS, UNKNOWN

# Nodes 0 and 1 stand for every spelling that starts no known word, and for the empty one.
OUTSIDE, ROOT = range(2)

NODE = np.dtype(
    [
        ("letter", "i4"),  # the code point that leads here
        ("first_child", "i4"),
        ("children", "i4"),
        ("word", "i4"),  # the word spelt so far, or UNKNOWN
        ("look_ahead", "f4"),  # the best unigram log-probability among the words that start so
    ]
)


def build_lexicon(words: Sequence[str], unigrams: np.ndarray) -> np.ndarray:
    """A letter tree as NODE [nodes], from words (MARKERS first) and their log-probabilities."""
    look_ahead = {"": 0.0}
    ids = {word: i for i, word in enumerate(words) if word not in MARKERS}
    for word in sorted(ids, key=lambda word: -unigrams[ids[word]]):
        prefix = word
        while prefix not in look_ahead:
            look_ahead[prefix] = unigrams[ids[word]]
            prefix = prefix[:-1]
    # By length and then by spelling, the children of each node lie side by side.
    prefixes = sorted(sorted(look_ahead), key=len)
    nodes = {prefix: node for node, prefix in enumerate(prefixes, ROOT)}
    parents = np.array([nodes[prefix[:-1]] for prefix in prefixes[1:]], np.int64)

    tree = np.zeros(ROOT + len(prefixes), NODE)
    tree["letter"][ROOT + 1 :] = [ord(prefix[-1]) for prefix in prefixes[1:]]
    tree["first_child"] = ROOT + 1 + np.searchsorted(parents, np.arange(len(tree)))
    tree["children"] = np.bincount(parents, minlength=len(tree))
    tree["word"] = [UNKNOWN, *(ids.get(prefix, UNKNOWN) for prefix in prefixes)]
    tree["look_ahead"] = [unigrams[UNKNOWN], *(look_ahead[prefix] for prefix in prefixes)]
    return tree
