"""The stages from averaged models to results."""

from functools import cache, cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from asr.files import write_json
from asr.lm.ngram import NgramLM
from asr.model.folder import WEIGHTS, Fusion, Model, load_model, read_description, save_model
from asr.pipeline.config import RecipeConfig
from asr.pipeline.evaluate import EvaluationSet, Mode, evaluate
from asr.pipeline.runner import Output, Runner
from asr.pipeline.training_stages import Data
from asr.pipeline.tune import Tuning, tune
from asr.recognize.recognizer import Recognizer, choose_device
from asr.scoring.results import Result, Sweep

# The points of the paper's Figure 3.
SWEEPS: dict[Sweep, tuple[str, tuple[float, ...]]] = {
    "chunk": ("chunk_ms", (320, 640, 960, 1280)),
    "overlap": ("overlap", (0, 0.25, 0.5, 0.75)),
    "left": ("left_ms", (320, 640, 960, 1280)),
}


class Decoder:
    """One system's stages. Its model and LM are loaded only if a stage has work to do."""

    def __init__(
        self, runner: Runner, config: RecipeConfig, name: str, model: Output, lm: Output | None
    ) -> None:
        self.runner, self.config, self.name, self.folder, self.lm = runner, config, name, model, lm
        decode = config.decode
        self.streaming = Mode(decode.chunk_ms, decode.left_ms, decode.overlap)
        self.fusion = read_description(model.path).lm
        self.lm_helps = self.fusion is not None
        if self.fusion:
            self.lm = Output.of(model.path / self.fusion.file)
        self._ngram = cache(NgramLM)

    @cached_property
    def _recognizer(self) -> Recognizer:
        model = load_model(self.folder.path)
        model.network.to(choose_device(self.config.trainer.accelerator))
        return Recognizer(model, self.config.decode.beam)

    def tune(self, data: Data) -> None:
        if self.lm is None or self.fusion:
            return
        lm, config, modes = self.lm, self.config, [Mode(), self.streaming]

        def work(out: Path) -> None:
            ngram = self._ngram(lm.path)
            found = tune(self._recognizer, ngram, data.dev, modes, config.decode.beam, config.tune)
            write_json(out / "tuning.json", found)

        inputs = {"model": self.folder.digest, "lm": lm.digest, "tune": config.tune}
        inputs |= {"decode": config.decode, "dev": [dev[2:] for dev in data.dev]}
        made = self.runner.run("tune", f"{self.name}/tune/tuning.json", inputs, work)
        tuning = msgspec.json.decode(made.path.read_bytes(), type=Tuning)
        suffixes = "".join(s for s in lm.path.suffixes if s.lower() in (".arpa", ".bin", ".gz"))
        self.fusion = Fusion(f"lm{suffixes}", tuning.best.lm_weight, tuning.best.word_bonus)
        self.lm_helps = tuning.lm_helps

    def publish(self, stage: str) -> None:
        """Write EXP/model, with the LM unless decoding without it was better on the dev set."""
        fusion, lm = (self.fusion, self.lm) if self.lm_helps else (None, None)

        def work(out: Path) -> None:
            model = load_model(self.folder.path)
            description = replace(model.description, lm=fusion)
            save_model(out, Model(model.network, model.tokenizer, description), lm and lm.path)

        inputs = {"model": self.folder.digest, "lm": lm and lm.digest, "fusion": fusion}
        self.runner.run(stage, f"model/{WEIGHTS}", inputs, work, precious=True)

    def decode(self, data: Data) -> list[Result]:
        results = [
            self._decode(test, mode, with_lm)
            for with_lm in ([False, True] if self.fusion else [False])
            for test in data.dev + data.test
            for mode in (Mode(), self.streaming)
        ]
        for sweep, (field, values) in SWEEPS.items() if self.config.sweep else ():
            modes = [self.streaming._replace(**{field: float(value)}) for value in values]
            results += [
                replace(self._decode(test, mode, self.fusion is not None), sweep=sweep)
                for test in data.test or data.dev
                for mode in modes + [Mode()] * (sweep == "chunk")
            ]
        vars(self).pop("_recognizer", None)  # the next system needs the memory
        return results

    def _decode(self, test: EvaluationSet, mode: Mode, with_lm: bool) -> Result:
        beam = self.config.decode.beam
        fusion, lm = (self.fusion, self.lm) if with_lm else (None, None)

        def work(out: Path) -> None:
            recognizer = self._recognizer
            if fusion and lm:
                recognizer = recognizer.with_lm(
                    self._ngram(lm.path), fusion.weight, fusion.word_bonus
                )
            result = evaluate(recognizer, self.name, test, mode, out / "hypotheses.jsonl")
            write_json(out / "result.json", result)

        folder = f"{self.name}/decode/{test.name}/{mode}{'-lm' * with_lm}"
        inputs = {"model": self.folder.digest, "lm": lm and lm.digest, "fusion": fusion}
        inputs |= {"beam": beam, "test": test[2:]}
        made = self.runner.run("decode", f"{folder}/result.json", inputs, work)
        result = msgspec.json.decode(made.path.read_bytes(), type=Result)
        return replace(result, hypotheses=f"{folder}/{result.hypotheses}")
