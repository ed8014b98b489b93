"""An exported model on ONNX Runtime, standing in for the network."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn, cast

import msgspec
import torch
from torch import Tensor

from asr.data.packing import FrameGrid, Pack
from asr.data.tokenizer import Tokenizer
from asr.errors import UserError
from asr.model.config import ModelConfig
from asr.model.folder import TOKENIZER, Model, describe
from asr.model.network import Network, StreamState
from asr.settings import PositiveInt, Settings

log = logging.getLogger(__name__)

FORMAT = 1
CONTENTS, GRAPH = "export.json", "model.onnx"
INPUTS = ("samples", "present", "commit_frames", *StreamState._fields)
OUTPUTS = ("log_probs", *(f"next_{name}" for name in StreamState._fields))


class Contents(Settings, frozen=True):
    """The content of export.json."""

    format: PositiveInt
    description: dict[str, object]  # the source's config.json, which has a format of its own


class ExportedNetwork:
    """The graph ends in the CTC head, so what it encodes is log-probabilities already."""

    device = torch.device("cpu")

    def __init__(self, path: Path, config: ModelConfig) -> None:
        self.path, self.config, self.grid = path, config, config.grid
        self._session = open_session(path)
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        values = *self._session.get_inputs(), *self._session.get_outputs()
        self._shapes = {value.name: value.shape for value in values}

    @property
    def decoder(self) -> NoReturn:
        raise UserError(
            f"{self.path.parent}: an export has no attention decoder; "
            "rescore with the model that it was made from"
        )

    def encode(self, pack: Pack) -> Tensor:
        """A pack to [frames, vocabulary]. Each utterance is one window with no past."""
        state, encoded = self.initial_state(0), [torch.zeros(0, self._shapes["log_probs"][-1])]
        for kept in pack.kept.split(pack.lengths):
            if frames := len(kept):
                samples = pack.samples[kept[0] * self.grid.hop :][: self.grid.samples(frames)]
                window, _ = self.encode_window(samples[None], torch.tensor([frames]), state, frames)
                encoded.append(window[0])
        return torch.cat(encoded)

    def initial_state(self, left_frames: int) -> StreamState:
        """The state of one new stream."""
        _, layers, _, channels = self._shapes["attention"]
        return StreamState(
            torch.zeros(1, dtype=torch.int64),
            torch.zeros(1, layers, left_frames, channels),
            torch.zeros(1, *self._shapes["convolution"][1:]),
        )

    def encode_window(
        self, samples: Tensor, present: Tensor, state: StreamState, commit_frames: int
    ) -> tuple[Tensor, StreamState]:
        """As `Network.encode_window`, but to [streams, commit_frames, vocabulary]."""
        inputs = samples, present, torch.tensor(commit_frames), *state
        feed = {name: value.numpy() for name, value in zip(INPUTS, inputs, strict=True)}
        log_probs, *following = map(torch.from_numpy, self._session.run(OUTPUTS, feed))
        return log_probs, StreamState(*following)

    def log_probs(self, encoded: Tensor) -> Tensor:
        return encoded


def open_session(path: Path) -> Any:
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except (
        errors.Fail,
        errors.InvalidArgument,
        errors.InvalidGraph,
        errors.InvalidProtobuf,
        errors.NoSuchFile,
    ) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{path}: cannot be loaded ({cause}); export it again") from None


def is_export(folder: Path) -> bool:
    return (folder / CONTENTS).is_file()


def load_export(folder: Path, device: torch.device) -> Model:
    require("onnxruntime", folder)
    if device != ExportedNetwork.device:
        log.info("%s: an export runs on the CPU; for %s, load the model itself", folder, device)
    description = describe(_read_contents(folder / CONTENTS).description, folder / CONTENTS)
    tokenizer = Tokenizer.load(folder / TOKENIZER)
    network = ExportedNetwork(folder / GRAPH, description.model)
    if network.metadata != graph_metadata(network.grid, tokenizer):
        raise UserError(f"{network.path}: belongs to another tokenizer or model; export it again")
    return Model(cast(Network, network), tokenizer, description)


def graph_metadata(grid: FrameGrid, tokenizer: Tokenizer) -> dict[str, str]:
    """What a program needs in order to cut windows, and what ties the graph to its folder."""
    return {
        "sample_rate": str(grid.rate),
        "hop_samples": str(grid.hop),
        "span_samples": str(grid.span),
        "margin_samples": str(grid.margin),
        "tokenizer": tokenizer.fingerprint,
    }


def require(package: str, folder: Path) -> None:
    if not find_spec(package):
        raise UserError(f"{folder}: exports need {package}; install the extra `onnx`")


def _read_contents(path: Path) -> Contents:
    text = path.read_text("utf-8-sig", errors="replace")
    try:
        found = msgspec.json.decode(text, type=dict).get("format")
        if isinstance(found, int) and found > FORMAT:
            raise UserError(
                f"{path}: format {found} is newer than this release; upgrade dcconv-asr"
            )
        return msgspec.json.decode(text, type=Contents)
    except msgspec.DecodeError as error:
        raise UserError(f"{path}: {error}; export the model again") from None
