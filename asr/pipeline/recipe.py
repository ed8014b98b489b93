"""What `asr run` and `asr train` do, stage by stage."""

import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec

from asr import __version__
from asr.lm.ngram import require_kenlm
from asr.pipeline import training_stages as stages
from asr.pipeline.config import RecipeConfig
from asr.pipeline.decoding_stages import Decoder
from asr.pipeline.evaluate import publish
from asr.pipeline.runner import STAMP, Output, Runner
from asr.pipeline.systems import describe, plan_systems
from asr.recognize.recognizer import choose_device
from asr.scoring.results import FILE_NAME, Result, Results, System
from asr.scoring.tables import markdown
from asr.settings import convert
from asr.train.config import TrainingConfig

log = logging.getLogger(__name__)


def run_recipe(rows: Sequence[RecipeConfig], first: str, last: str) -> str:
    """Run the stages from `first` to `last`; return the table, if that reaches the report."""
    config = rows[-1]
    runner = Runner(Path(config.exp), first, last)
    choose_device(config.trainer.accelerator)
    if not config.trained and (config.lm.source != "none" or config.lm.file):
        require_kenlm()
    with runner.session():
        data = stages.prepare(runner, config)
        if config.trained:
            models, lm = {config.name: stages.given_model(Path(config.trained))}, None
        else:
            models, lm = _train_all(runner, rows, data, with_lm=True)
        decoders = {
            name: Decoder(runner, config, name, model, lm) for name, model in models.items()
        }
        for decoder in decoders.values():
            decoder.tune(data)
        if not config.trained:
            decoders[config.name].publish("tune")
        results = [result for decoder in decoders.values() for result in decoder.decode(data)]
        return _report(runner, list(decoders.values()), results)
    return ""


def run_training(config: RecipeConfig) -> Path:
    """Train one model, and return its folder."""
    runner = Runner(Path(config.exp), "prepare", "average")
    choose_device(config.trainer.accelerator)
    with runner.session():
        models, _ = _train_all(runner, [config], stages.prepare(runner, config), with_lm=False)
        Decoder(runner, config, config.name, models[config.name], None).publish("average")
    return runner.exp / "model"


def _train_all(
    runner: Runner, rows: Sequence[RecipeConfig], data: stages.Data, with_lm: bool
) -> tuple[dict[str, Output], Output | None]:
    """Return each system's model folder, and the LM."""
    config, systems = rows[-1], plan_systems(rows)
    by_tokenizer = {row.tokenizer: row for row in rows}
    vocabularies = {
        key: stages.learn_vocabulary(runner, row, data) for key, row in by_tokenizer.items()
    }
    lm = stages.build_lm(runner, config, data) if with_lm else None
    given = stages.given_model(Path(config.init)) if config.init else None
    checkpoints: dict[str, Output] = {}
    for name, system in sorted(systems.items(), key=lambda item: item[1].stage != "pretrain"):
        init = checkpoints[system.parent] if system.parent else given
        vocabulary = vocabularies[system.recipe.tokenizer]
        checkpoints[name] = stages.train(runner, name, system, data, vocabulary, init)
    return {
        name: stages.average(runner, name, checkpoints[name], config.average) for name in systems
    }, lm


def _report(runner: Runner, decoders: Sequence[Decoder], found: list[Result]) -> str:
    runner.stop_if_past("report")
    results = Results(
        code_version=__version__,
        systems={decoder.name: _record(decoder) for decoder in decoders},
        baseline=decoders[0].name if len(decoders) > 1 else None,
        results=found,
    )
    publish(runner.exp, results)

    def work(out: Path) -> None:
        from asr.scoring.report import write_report  # matplotlib is slow to import

        write_report([runner.exp], out)

    runner.run(
        "report", "report/index.html", {"results": Output.of(runner.exp / FILE_NAME).digest}, work
    )
    return markdown(results)


def _record(decoder: Decoder) -> System:
    """The settings that the system was really made with, which `--from` may have left behind."""
    settings = {"decode": decoder.config.decode, "fusion": decoder.fusion}
    if decoder.config.trained:
        settings |= {"trained": decoder.config.trained, "digest": decoder.folder.digest}
        return System(f"the model {decoder.config.trained}", msgspec.to_builtins(settings))
    run = f"{decoder.name}/train"
    stamp = decoder.runner.exp / run / STAMP
    inputs = msgspec.json.decode(stamp.read_bytes())["inputs"]
    training = {name: inputs[name] for name in TrainingConfig.__struct_fields__}
    description = describe(convert(training, TrainingConfig, stamp))
    description += ", fine-tuned" * bool(inputs["init"])
    description += "; the LM made its dev WER worse" * bool(decoder.fusion and not decoder.lm_helps)
    return System(description, inputs | msgspec.to_builtins(settings), f"{run}/metrics.csv")
