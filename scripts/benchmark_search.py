"""Our beam search beside its peers, on real posteriors: beam 50, one word LM, one thread.

Each decoder gets its weights, and then the fastest pruning that costs it at most 2% more errors,
on utterances that the table leaves out. The peers are no requirements of the product:

    pip install --no-deps --target peers flashlight-text ctc-beam-decoder pyctcdecode pygtrie
    pip install transformers  # unless --model is given
"""

import argparse
import importlib
import json
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jiwer
import numpy as np

import asr
from asr.data.audio import read_utterance
from asr.data.manifest import Utterance, read_manifest
from asr.files import atomic
from asr.lm.ngram import NgramLM
from asr.search.ctc import PrefixSearch

BEAM = 50
TOLERANCE = 1.02
TUNING_SHARE = 0.2
REPEATS = 3
WAV2VEC2 = "facebook/wav2vec2-base-960h"
# Peers may drop the frames whose blank is likelier than this, but for one of each run.
SKIPS = (1.0, 0.999, 0.99)

Decode = Callable[[np.ndarray], str]
Setting = dict[str, float]


class Clip(NamedTuple):
    log_probs: np.ndarray
    text: str
    seconds: float


class Acoustics(NamedTuple):
    pieces: list[str]  # blank, <unk> and </s> first
    spell: Callable[[str], list[int]]
    rate: int
    log_probs: Callable[[np.ndarray], np.ndarray]


@dataclass
class Decoder:
    """`make` takes a value for each key of the two grids. Those of `pruning` come mildest first."""

    make: Callable[..., Decode]
    weights: dict[str, Sequence[float]]
    pruning: dict[str, Sequence[float]]


def wav2vec2() -> Acoustics:
    from huggingface_hub import hf_hub_download

    ids = json.loads(Path(hf_hub_download(WAV2VEC2, "vocab.json")).read_text())
    letters = ["<pad>", "<unk>", "</s>", *(letter for letter in ids if len(letter) == 1)]

    @cache
    def network() -> Any:
        from transformers import Wav2Vec2ForCTC

        return Wav2Vec2ForCTC.from_pretrained(WAV2VEC2).eval().requires_grad_(False)

    def log_probs(samples: np.ndarray) -> np.ndarray:
        import torch

        logits = network()(torch.tensor((samples - samples.mean()) / samples.std())[None]).logits
        return logits[0, :, [ids[letter] for letter in letters]].log_softmax(-1).numpy()

    pieces = [letter.replace("|", "▁") for letter in letters]
    return Acoustics(pieces, lambda word: list(map(letters.index, f"{word}|")), 16000, log_probs)


def our_model(folder: Path) -> Acoustics:
    recognizer = asr.load(folder, lm=False)

    def log_probs(samples: np.ndarray) -> np.ndarray:
        return recognizer.log_probs(next(recognizer.encode([samples], None)))

    tokenizer = recognizer.model.tokenizer
    return Acoustics(tokenizer.pieces, tokenizer.encode, recognizer.sample_rate, log_probs)


def hear(row: Utterance, snr_db: float, acoustics: Acoustics, folder: Path) -> Clip:
    path = folder / f"{row.id}-{snr_db:g}.npy"
    if not path.exists():
        samples = read_utterance(row, acoustics.rate)
        noise = np.random.default_rng(list(row.id.encode())).standard_normal(len(samples), "f")
        with atomic(path) as scratch:
            np.save(
                scratch, acoustics.log_probs(samples + noise * samples.std() / 10 ** (snr_db / 20))
            )
    return Clip(np.ascontiguousarray(np.load(path)), row.text, row.duration)


def ours(acoustics: Acoustics, lm: Path) -> Decoder:
    def make(weight: float, bonus: float, **options: Any) -> Decode:
        # Loaded afresh, so that the timing includes mapping the table's pages.
        search = PrefixSearch(acoustics.pieces, BEAM, NgramLM(lm), weight, bonus, **options)
        return lambda log_probs: search.decode(log_probs)[0].text

    return Decoder(
        make,
        {"weight": (0.3, 0.5, 0.8), "bonus": (0, 1, 2)},
        {"token_margin": (7, 5, 4, 3), "beam_margin": (12, 10, 8, 6, 4)},
    )


def pyctcdecode_like(package: str, acoustics: Acoustics, lm: Path) -> Decoder:
    texts = acoustics.pieces[3:]
    is_spelt = max(map(len, texts)) == 1
    labels = ["", "⁇", "⁈", *(text.replace("▁", " ") if is_spelt else text for text in texts)]
    build = importlib.import_module(package).build_ctcdecoder

    def make(weight: float, bonus: float, token: float, margin: float, skip: float) -> Decode:
        decode = partial(built(weight, bonus).decode, beam_width=BEAM)
        return lambda log_probs: decode(
            without_blanks(log_probs, skip), token_min_logp=-token, beam_prune_logp=-margin
        )

    built = cache(lambda a, b: build(labels, kenlm_model_path=str(lm), alpha=a, beta=b))
    return Decoder(
        make,
        {"weight": (0.3, 0.5, 0.8), "bonus": (0, 1, 2)},
        {"token": (7, 5, 4, 3), "margin": (12, 10, 8, 6, 4), "skip": SKIPS},
    )


def flashlight(acoustics: Acoustics, lm: Path) -> Decoder:
    """Its only decoder for word LMs, which writes no word that the LM lacks."""
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    words = NgramLM(lm).words
    model = KenLM(str(lm), Dictionary(words))
    silence = acoustics.pieces.index("▁") if max(map(len, acoustics.pieces[3:])) == 1 else 0
    trie, start = fl.Trie(len(acoustics.pieces), silence), model.start(False)
    for number, word in enumerate(words[3:], 3):
        trie.insert(acoustics.spell(word), number, model.score(start, number)[1])
    trie.smear(fl.SmearingMode.MAX)

    def make(weight: float, bonus: float, tokens: int, margin: float, skip: float) -> Decode:
        ctc = fl.CriterionType.CTC
        options = fl.LexiconDecoderOptions(
            BEAM, tokens, margin, weight, bonus, -math.inf, 0, False, ctc
        )
        search = fl.LexiconDecoder(options, trie, model, silence, 0, 0, [], False)

        def decode(log_probs: np.ndarray) -> str:
            frames = without_blanks(log_probs, skip)
            search.decode_begin()
            search.decode_step(frames.ctypes.data, *frames.shape)
            search.decode_end()
            return " ".join(
                [words[word] for word in search.get_best_hypothesis().words if word >= 0]
            )

        return decode

    return Decoder(
        make,
        {"weight": (0.7, 1.2, 1.8), "bonus": (-1, 0, 1, 2)},  # its LM scores are log10
        {"tokens": (15, 10, 5, 3), "margin": (25, 15, 12, 10, 8, 6), "skip": SKIPS},
    )


def without_blanks(log_probs: np.ndarray, skip: float) -> np.ndarray:
    if skip == 1:
        return log_probs
    keep = log_probs[:, 0] < math.log(skip)
    keep[1:] |= keep[:-1]
    return log_probs[keep]


def measure(decode: Decode, clips: Sequence[Clip]) -> tuple[float, float]:
    """The WER in percent, and seconds of audio per CPU second."""
    start = time.process_time()
    texts = [decode(clip.log_probs) for clip in clips]
    speed = sum(clip.seconds for clip in clips) / (time.process_time() - start)
    return 100 * jiwer.wer([clip.text for clip in clips], texts), speed


def grid(values: dict[str, Sequence[float]]) -> Iterator[Setting]:
    return (dict(zip(values, row, strict=True)) for row in product(*values.values()))


def tune(decoder: Decoder, clips: Sequence[Clip]) -> Setting:
    mildest = next(grid(decoder.pruning))
    wers = [(measure(decoder.make(**w, **mildest), clips)[0], w) for w in grid(decoder.weights)]
    wer, weights = min(wers, key=lambda trial: trial[0])
    trials = [(*measure(decoder.make(**weights, **p), clips), p) for p in grid(decoder.pruning)]
    accurate = [trial for trial in trials if trial[0] <= TOLERANCE * wer]
    return weights | max(accurate, key=lambda trial: trial[1])[2]


def contestants(acoustics: Acoustics, lm: Path, clips: Sequence[Clip]) -> dict[str, partial]:
    """For each name, what makes its decoder in the chosen setting."""
    decoders = {
        "ours": ours(acoustics, lm),
        "flashlight-text": flashlight(acoustics, lm),
        "ctc-beam-decoder": pyctcdecode_like("ctc_beam_decoder", acoustics, lm),
    }
    makers = {name: partial(d.make, **tune(d, clips)) for name, d in decoders.items()}
    # ctc-beam-decoder is a port of pyctcdecode, which is too slow to tune by itself.
    slowest = pyctcdecode_like("pyctcdecode", acoustics, lm)
    makers["pyctcdecode"] = partial(slowest.make, **makers["ctc-beam-decoder"].keywords)
    weights = {name: makers["ours"].keywords[name] for name in decoders["ours"].weights}
    return {"ours, default pruning": partial(decoders["ours"].make, **weights), **makers}


def report(makers: dict[str, partial], conditions: Sequence[Sequence[Clip]]) -> None:
    """The decoders take turns, so that a busy machine slows them alike."""
    runs: dict[str, list[list[tuple[float, float]]]] = {name: [] for name in makers}
    for _, name in product(range(REPEATS), makers):
        runs[name].append([measure(makers[name](), clips) for clips in conditions])
    print("| decoder | setting | WER, clean / noisy | speed, clean / noisy |")
    for name, results in runs.items():
        setting = ", ".join(f"{key} {value:g}" for key, value in makers[name].keywords.items())
        wers = " / ".join(f"{wer:.2f}" for wer, _ in results[0])
        speeds = [
            statistics.median(speed for _, speed in same) for same in zip(*results, strict=True)
        ]
        print(f"| {name} | {setting} | {wers} | {' / '.join(f'{s:,.0f}' for s in speeds)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("manifest", type=Path)
    parser.add_argument("lm", type=Path, help="a word LM, named .arpa")
    parser.add_argument("posteriors", type=Path, help="a folder to keep this model's in")
    parser.add_argument("--model", type=Path, help=f"a model folder (default: {WAV2VEC2})")
    parser.add_argument("--minutes", type=float, default=21.0, help="of audio, tuning included")
    parser.add_argument("--snr-db", type=float, default=15.0, help="of the white noise")
    args = parser.parse_args()
    acoustics = our_model(args.model) if args.model else wav2vec2()
    rows = sorted(read_manifest(args.manifest), key=lambda row: row.id)
    random.Random(0).shuffle(rows)
    rows = rows[: np.searchsorted(np.cumsum([row.duration for row in rows]), 60 * args.minutes)]
    held = round(TUNING_SHARE * len(rows))
    tuning, rows = rows[:held], rows[held:]
    words, known = " ".join(row.text for row in rows).split(), set(NgramLM(args.lm).words)
    print(
        f"{len(rows)} utterances, {sum(row.duration for row in rows) / 60:.1f} minutes, "
        f"{len(words)} words, {sum(word not in known for word in words)} unknown"
    )
    heard = partial(hear, acoustics=acoustics, folder=args.posteriors)
    snrs_db = math.inf, args.snr_db
    makers = contestants(acoustics, args.lm, [heard(*pair) for pair in product(tuning, snrs_db)])
    report(makers, [[heard(row, snr_db) for row in rows] for snr_db in snrs_db])


if __name__ == "__main__":
    main()
