"""The stages from a corpus to averaged models."""

import logging
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from asr.corpora import prepare as preparation
from asr.corpora.librispeech import official_lm
from asr.data.index import build_index
from asr.data.manifest import read_manifest
from asr.data.tokenizer import Tokenizer, train_tokenizer
from asr.errors import UserError
from asr.files import read_lines
from asr.lm.kneser_ney import estimate
from asr.lm.ngram import NgramLM
from asr.model.folder import CONFIG, TOKENIZER, WEIGHTS, save_model
from asr.pipeline.config import RecipeConfig
from asr.pipeline.evaluate import EvaluationSet
from asr.pipeline.runner import Output, Runner
from asr.pipeline.systems import System
from asr.progress import track
from asr.train import snapshots
from asr.train.checkpoint import LAST, load_trained

log = logging.getLogger(__name__)


class Data(NamedTuple):
    train: Output | None
    dev: list[EvaluationSet]
    test: list[EvaluationSet]
    lm_text: Output | None

    def transcripts(self) -> Iterator[str]:
        assert self.train is not None
        return (row.text for row in read_manifest(self.train.path))


class Vocabulary(NamedTuple):
    tokenizer: Output
    index: Path


def prepare(runner: Runner, config: RecipeConfig) -> Data:
    root, inputs = None, {}
    if runner.includes("prepare"):
        corpus = Path(config.corpus) if config.corpus else None
        root = preparation.locate(config.data, corpus, Path(config.downloads))
        signature = preparation.source_signature(config.data, root)
        inputs = {"data": msgspec.structs.replace(config.data, mirror=None), "corpus": signature}
    folder = runner.run(
        "prepare",
        "data/prepared.json",
        inputs,
        lambda out: preparation.prepare(config.data, root, out),
    ).path.parent
    found = preparation.read_prepared(folder)
    if not config.trained and not (found.train and found.dev):
        raise UserError("training needs a training and a dev set; give data.train= and data.dev=")

    def sets(splits: list[preparation.Split]) -> list[EvaluationSet]:
        convention = config.data.convention
        return [
            EvaluationSet(s.name, folder / s.manifest, s.fingerprint, convention) for s in splits
        ]

    return Data(
        Output(folder / found.train.manifest, found.train.fingerprint) if found.train else None,
        sets(found.dev),
        sets(found.test),
        Output(folder / found.lm_text, found.lm_text_fingerprint or "") if found.lm_text else None,
    )


def learn_vocabulary(runner: Runner, config: RecipeConfig, data: Data) -> Vocabulary:
    """Make the tokenizer, and index the training set with it."""
    assert data.train is not None
    manifest = data.train.path
    kept = Path(config.init) if config.init and not config.new_vocabulary else None

    def learn(out: Path) -> None:
        if kept:
            tokenizer = load_trained(kept).tokenizer
        else:
            tokenizer = train_tokenizer(data.transcripts, config.tokenizer)
        (out / TOKENIZER).write_bytes(tokenizer.serialized)
        log.info("%d pieces", len(tokenizer.pieces))

    name = "init" if kept else f"{config.tokenizer.kind}-{config.tokenizer.size}"
    inputs: dict[str, object] = (
        {"init": given_model(kept).digest}
        if kept
        else {"tokenizer": config.tokenizer, "train": data.train.digest}
    )
    tokenizer = runner.run("tokenizer", f"tokenizer/{name}/{TOKENIZER}", inputs, learn)

    def index(out: Path) -> None:
        build_index(track(read_manifest(manifest), "indexing"), Tokenizer.load(tokenizer.path), out)

    # The index holds absolute paths, so it alone depends on where the audio lies.
    place = [str(manifest.resolve()), Output.of(manifest).digest]
    inputs = {"tokenizer": tokenizer.digest, "manifest": place}
    made = runner.run("tokenizer", f"tokenizer/{name}-index/offsets.npy", inputs, index)
    return Vocabulary(tokenizer, made.path.parent)


def build_lm(runner: Runner, config: RecipeConfig, data: Data) -> Output | None:
    if config.lm.source == "none" and not config.lm.file:
        return None
    if config.lm.source == "transcripts" and not config.lm.file:
        extra = (line for _, line in read_lines(data.lm_text.path)) if data.lm_text else ()
        texts = [source.digest for source in (data.train, data.lm_text) if source]
        return runner.run(
            "lm",
            "lm/lm.arpa",
            {"order": config.lm.order, "text": texts},
            lambda out: estimate(
                chain(data.transcripts(), extra), out / "lm.arpa", config.lm.order
            ),
        )
    runner.stop_if_past("lm")
    lm = Output.of(Path(config.lm.file or official_lm(config.data, Path(config.downloads))))

    def check(out: Path) -> None:
        """A mismatch should stop the run now, not after days of training."""
        NgramLM(lm.path).check_against(list(islice(data.transcripts(), 2000)))
        (out / "checked").touch()

    runner.run(
        "lm", "lm/checked", {"lm": lm.digest, "text": data.train and data.train.digest}, check
    )
    return lm


def train(
    runner: Runner,
    name: str,
    system: System,
    data: Data,
    vocabulary: Vocabulary,
    init: Output | None,
) -> Output:
    assert data.train is not None

    def work(out: Path) -> None:
        from asr.train import fit  # Lightning takes seconds to import

        job = fit.Job(
            config=system.training,
            machine=system.recipe.trainer,
            index=str(vocabulary.index),
            tokenizer=str(vocabulary.tokenizer.path),
            dev=[str(dev.manifest) for dev in data.dev],
            init=str(init.path) if init else None,
        )
        fit.train(job, out)

    inputs = msgspec.structs.asdict(system.training) | {
        "train": data.train.digest,
        "dev": [dev.fingerprint for dev in data.dev],
        "tokenizer": vocabulary.tokenizer.digest,
        "init": init and init.digest,
    }
    return runner.run(system.stage, f"{name}/train/{LAST}", inputs, work, precious=True)


def average(runner: Runner, name: str, checkpoint: Output, count: int) -> Output:
    """Return the averaged model's folder."""
    weights = runner.run(
        "average",
        f"{name}/model/{WEIGHTS}",
        {"checkpoint": checkpoint.digest, "average": count},
        lambda out: save_model(out, snapshots.average(checkpoint.path.parent, count)),
    )
    return given_model(weights.path.parent, weights)


def given_model(path: Path, weights: Output | None = None) -> Output:
    """A model folder or a checkpoint, known by its content."""
    if path.is_file():
        return Output.of(path)
    digests = (weights or Output.of(path / WEIGHTS)).digest, Output.of(path / CONFIG).digest
    return Output(path, "+".join(digests))
