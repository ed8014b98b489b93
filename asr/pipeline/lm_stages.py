"""The stages that make language models."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from asr.corpora.librispeech import official_lm, official_lm_text
from asr.data.text_index import build_text_index
from asr.data.tokenizer import Tokenizer
from asr.files import read_lines
from asr.lm.kneser_ney import estimate
from asr.lm.ngram import NgramLM
from asr.lm.transformer import TransformerLM
from asr.model.folder import TRANSFORMER_LM, save_weights
from asr.pipeline.config import RecipeConfig
from asr.pipeline.runner import Output, Runner
from asr.pipeline.training_stages import Data, run_job
from asr.progress import track
from asr.train import snapshots
from asr.train.checkpoint import LAST
from asr.train.language import LanguageJob


def build_ngram(runner: Runner, config: RecipeConfig, data: Data) -> Output | None:
    runner.stop_if_past("lm")
    if config.lm.file or config.lm.source == "official":
        lm = Output.of(Path(config.lm.file or official_lm(config.data, Path(config.downloads))))

        def check(out: Path) -> None:
            """A mismatch should stop the run now, not after days of training."""
            NgramLM(lm.path).check_against(list(islice(data.transcripts(), 2000)))
            (out / "checked").touch()

        runner.run("lm", "lm/checked", {"lm": lm.digest, "text": _digests(data)}, check)
        return lm
    if config.lm.source == "none":
        return None
    return runner.run(
        "lm",
        "lm/lm.arpa",
        {"order": config.lm.order, "text": _digests(data)},
        lambda out: estimate(_sentences(data), out / "lm.arpa", config.lm.order),
    )


def train_transformer(
    runner: Runner, config: RecipeConfig, data: Data, tokenizer: Output
) -> Output:
    """Return the weights with the best dev perplexity."""
    wanted, more = config.rescore, None
    if wanted.text == "official":
        more = Output.of(official_lm_text(config.data, Path(config.downloads)))
    elif wanted.text:
        more = Output.of(Path(wanted.text))
    folder, pieces = f"transformer-lm/{tokenizer.path.parent.name}", Tokenizer.load(tokenizer.path)
    text = {"text": _digests(data, more), "tokenizer": tokenizer.digest}
    index = runner.run(
        "lm",
        f"{folder}/index/offsets.npy",
        text,
        lambda out: build_text_index(track(_sentences(data, more), "indexing"), pieces, out),
    )
    dev = [str(dev.manifest) for dev in data.dev]
    job = LanguageJob(
        wanted.model, wanted.optim, config.seed, str(index.path.parent), str(tokenizer.path), dev
    )
    inputs = {"model": wanted.model, "optim": wanted.optim, "seed": config.seed, **text}
    inputs["dev"] = [dev.fingerprint for dev in data.dev]
    checkpoint = run_job(runner, "lm", f"{folder}/train/{LAST}", inputs, job, config.trainer)

    def choose(out: Path) -> None:
        lm = TransformerLM(wanted.model, len(pieces.pieces))
        lm.load_state_dict(snapshots.average(checkpoint.path.parent, 1))
        save_weights(out / TRANSFORMER_LM, lm, {"tokenizer": pieces.fingerprint})

    return runner.run(
        "lm", f"{folder}/best/{TRANSFORMER_LM}", {"checkpoint": checkpoint.digest}, choose
    )


def _sentences(data: Data, more: Output | None = None) -> Iterator[str]:
    files = (read_lines(text.path) for text in (data.lm_text, more) if text)
    return chain(data.transcripts(), (line for lines in files for _, line in lines))


def _digests(data: Data, more: Output | None = None) -> list[str]:
    return [text.digest for text in (data.train, data.lm_text, more) if text]
