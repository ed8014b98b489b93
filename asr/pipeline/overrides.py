"""Rules that depend on which settings the user typed: none may be silently without effect."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec

from asr.errors import UserError
from asr.model.folder import read_description
from asr.pipeline.config import FinetuneConfig
from asr.train.checkpoint import trained_description

_SCORING = {"exp", "corpus", "downloads", "trained", "name", "data", "decode", "sweep", "trainer"}
_AFTER_TRAINING = {
    "lm",
    "rescore",
    "tune",
    "decode",
    "sweep",
    "trained",
    "pretrain",
    "pretrained_name",
}
_FREE_IN_FINETUNING = {"convolution", "dropout", "decoder_layers"}


def apply_rules(
    values: dict[str, Any], given: Collection[str], single_run: bool, in_table: bool
) -> None:
    """Adjust composed `values` in place to the kind of run that they describe."""
    groups = {key.partition(".")[0] for key in given}
    if single_run:
        _refuse(groups & _AFTER_TRAINING, "`asr train` only trains; use `asr run`")
        if values["pretrain"] and "experiment" in given and not values["init"]:
            raise UserError("this experiment fine-tunes; give init=MODEL, or use `asr run`")
        values["pretrain"] = False
    if values["trained"]:
        _refuse(groups - _SCORING, "trained= scores a model as it is")
        values["model"] = msgspec.to_builtins(read_description(Path(values["trained"])).model)
        values["loss"]["ctc_weight"] = 0.3 if values["model"]["decoder_layers"] else 1.0
        values["data"]["train"], values["pretrain"] = [], False
    elif values["init"]:
        _adopt_init(values, given)
    elif not (values["pretrain"] or in_table):
        _refuse(groups & {"finetune"}, "nothing is fine-tuned without init= or pretrain=true")
    if values["name"] == "finetuned" and not (values["pretrain"] or values["init"]):
        values["name"] = "trained"


def _adopt_init(values: dict[str, Any], given: Collection[str]) -> None:
    """The architecture is the trained model's, and `optim` describes the one run that is left."""
    init = Path(values["init"])
    if init.resolve().is_relative_to(Path(values["exp"]).resolve()):
        raise UserError(f"{init}: lies inside exp={values['exp']}; fine-tune into another exp=")
    if not values["new_vocabulary"]:
        typed = {key for key in given if key.startswith("tokenizer")}
        _refuse(typed, "init= keeps the model's tokenizer unless new_vocabulary=true")
    trained = trained_description(init)
    for name, value in msgspec.to_builtins(trained.model).items():
        typed_it = any(key == "model" or key.split(".")[:2] == ["model", name] for key in given)
        typed_it |= name == "block" and "experiment" in given
        if name in _FREE_IN_FINETUNING and (typed_it or name != "decoder_layers"):
            continue
        if typed_it and values["model"][name] != value:
            raise UserError(f"{init}: has model.{name}={value}, which fine-tuning cannot change")
        values["model"][name] = value
    if not values["model"]["decoder_layers"] and "loss.ctc_weight" not in given:
        values["loss"]["ctc_weight"] = 1.0
    for name in FinetuneConfig.__struct_fields__:
        if f"optim.{name}" in given:
            _refuse(
                {f"finetune.{name}"} & set(given), f"with init=, it is the same as optim.{name}"
            )
            values["finetune"][name] = values["optim"][name]
    values["pretrain"] = False


def _refuse(keys: set[str], reason: str) -> None:
    if keys:
        raise UserError(f"{', '.join(sorted(keys))} would have no effect: {reason}")
