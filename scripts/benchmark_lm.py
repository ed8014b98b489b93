"""Time n-gram estimation on synthetic text, and the search on synthetic posteriors of real text."""

import argparse
import io
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import sentencepiece

from asr.files import read_lines
from asr.lm.kneser_ney import estimate
from asr.lm.ngram import NgramLM
from asr.search.ctc import PrefixSearch

FRAMES_PER_SECOND = 25
FRAMES_PER_WORD = 9
HELD_OUT = 100  # sentences that the LM does not see


def time_estimation(words: int, folder: Path) -> None:
    """Words drawn independently by Zipf's law repeat fewer n-grams than real text, so cost more."""
    weights = 1 / np.arange(1, 200_001)
    rng = np.random.default_rng(0)
    text = rng.choice(len(weights), (words // 20, 20), p=weights / weights.sum())
    np.savetxt(folder / "zipf.txt", text, fmt="W%d")
    start = time.perf_counter()
    command = ["-m", "asr", "lm", str(folder / "zipf.txt"), str(folder / "zipf.arpa.gz")]
    subprocess.run([sys.executable, *command], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"4-gram of {words:,} words: {time.perf_counter() - start:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} CPU s, {usage.ru_maxrss * 1024 / 1e9:.1f} GB"
    )


def train_tokenizer(sentences: list[str], size: int) -> sentencepiece.SentencePieceProcessor:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        pad_id=0,
        unk_id=1,
        eos_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def posteriors(tokens: list[int], words: int, size: int, trained: bool) -> np.ndarray:
    """[frames, size]: nearly flat, or a spike for each token with four random rivals."""
    rng = np.random.default_rng(tokens)
    logits = rng.normal(size=(max(words * FRAMES_PER_WORD, 2 * len(tokens)), size))
    if trained:
        spikes = np.linspace(0, len(logits), len(tokens), endpoint=False).astype(int)
        logits[:, 0] += 16
        logits[spikes, 0] -= 6
        rivals = rng.integers(3, size, (len(tokens), 4))
        logits[spikes[:, None], rivals] = rng.normal(10, 2, rivals.shape)
        logits[spikes, tokens] = 15
    return (logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))).astype(np.float32)


def speed(search: PrefixSearch, utterances: list[np.ndarray]) -> str:
    """Seconds of audio per CPU second."""
    start = time.process_time()
    for log_probs in utterances:
        search.decode(log_probs)
    seconds = sum(map(len, utterances)) / FRAMES_PER_SECOND
    return f"{seconds / (time.process_time() - start):,.0f}"


def time_stream(search: PrefixSearch, utterances: list[np.ndarray]) -> None:
    """One stream of 640 ms chunks, with a partial result after each."""
    frames = np.concatenate(utterances)
    beam = search.start()
    for hour in range(3):
        starts = np.arange(0, 3600 * FRAMES_PER_SECOND, 16) % (len(frames) // 16 * 16)
        began = time.process_time()
        for start in starts:
            beam.advance(frames[start : start + 16])
            beam.best()
        chunk_ms = 1000 * (time.process_time() - began) / len(starts)
        print(f"stream, hour {hour + 1}: {chunk_ms:.2f} ms a chunk")


def time_search(sentences: list[str], folder: Path) -> None:
    known, held_out, path = sentences[:-HELD_OUT], sentences[-HELD_OUT:], folder / "lm.arpa"
    estimate(known, path)
    print("| pieces | posteriors | greedy | beam 50 | with LM | with LM, again |")
    for size in (5000, 256):
        tokenizer = train_tokenizer(known, size)
        pieces = [tokenizer.id_to_piece(token) for token in range(size)]
        for trained in (False, True):
            data = [
                posteriors(tokenizer.encode(s), len(s.split()), size, trained) for s in held_out
            ]
            plain, fused = PrefixSearch(pieces), PrefixSearch(pieces, lm=NgramLM(path))
            plain.decode(data[0])  # compiles
            speeds = [speed(s, data) for s in (PrefixSearch(pieces, 1), plain, fused, fused)]
            print(f"| {size} | {'peaked' if trained else 'flat'} | {' | '.join(speeds)} |")
    time_stream(fused, data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="one sentence per line, for the search")
    parser.add_argument("--words", type=int, default=10_000_000, help="of the synthetic text")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        time_estimation(args.words, Path(folder))
        time_search([line for _, line in read_lines(args.text)], Path(folder))


if __name__ == "__main__":
    main()
