"""Each corpus's text conventions, which scoring applies to reference and hypothesis alike.

The hypothesis may come from a model that was trained on another corpus, so each function takes
any letter case and punctuation, and leaves its own output unchanged.
"""

import re
import unicodedata
from collections.abc import Callable

_MARKER = re.compile(r"<(?:NOISE|SPOKEN_NOISE|UNK)>", re.IGNORECASE)
_OUTER_APOSTROPHE = re.compile(r"(?<!\w)'|'(?!\w)")
_WSJ_REPLACEMENTS = {
    "<NOISE>": "",
    "<SPOKEN_NOISE>": "",
    "<UNK>": "",
    ":": "",
    "*": "",
    "-HOLDER": "HOLDER",
    "COMPAIGN": "CAMPAIGN",
    "APPROACHES-": "APPROACHES",
    "RESEACHERS": "RESEARCHERS",
}


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def librispeech(text: str) -> str:
    """Upper case, with no punctuation but apostrophes, which may begin or end a word ('TIS)."""
    words = _without_punctuation(text.upper()).split()
    return " ".join(word for word in words if word.strip("'"))


def wsj(text: str) -> str:
    """Upper case, then the replacements of Kaldi's `wer_output_filter` until none applies."""
    text, previous = text.upper(), None
    while text != previous:
        previous = text
        for old, new in _WSJ_REPLACEMENTS.items():
            text = text.replace(old, new)
    return single_spaced(text)


def voxpopuli(text: str) -> str:
    """Lower case in any alphabet, with no punctuation but apostrophes inside words (l'union)."""
    return single_spaced(_OUTER_APOSTROPHE.sub(" ", _without_punctuation(text.lower())))


def _without_punctuation(text: str) -> str:
    """Keep letters, their accents, digits and apostrophes; noise markers are not words."""
    text = _MARKER.sub(" ", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    table = {ord(c): " " for c in set(text) if c != "'" and unicodedata.category(c)[0] not in "LMN"}
    return unicodedata.normalize("NFC", text.translate(table))


CONVENTIONS: dict[str, Callable[[str], str]] = {
    "none": single_spaced,
    "librispeech": librispeech,
    "wsj": wsj,
    "voxpopuli": voxpopuli,
}
