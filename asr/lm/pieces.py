"""Text cut into a tokenizer's pieces, for an n-gram LM over them."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from asr.data.tokenizer import UNKNOWN, Tokenizer
from asr.errors import UserError

log = logging.getLogger(__name__)


def as_pieces(sentences: Iterable[str], tokenizer: Tokenizer, source: Path) -> Iterator[str]:
    """Yield each sentence with spaces between its pieces. Refuses a text that few pieces fit."""
    total = misfits = 0
    example = ""
    for sentence in sentences:
        text = " ".join([word for word in sentence.split() if word not in ("<s>", "</s>")])
        tokens = tokenizer.encode(text)
        total += 1
        if UNKNOWN in tokens:
            misfits += 1
            example = example or tokenizer.unspellable(text)[:10]
        yield " ".join([tokenizer.pieces[token] for token in tokens])
    finding = f"{source}: {misfits} of {total} sentences have characters that the model lacks"
    if misfits > total / 2:
        raise UserError(
            f"{finding}, such as {example!r}; "
            "give text with the letter case and punctuation of the model's transcripts"
        )
    if misfits:
        log.warning("%s, such as %r; they count as <unk>", finding, example)
