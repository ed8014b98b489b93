"""A model folder to ONNX. One graph, traced from the network's own modules, serves both modes."""

import logging
import shutil
import warnings
from pathlib import Path
from typing import cast

import msgspec
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from asr.errors import UserError
from asr.files import atomic, write_json, write_text
from asr.model.folder import TOKENIZER, TRANSFORMER_LM, Description, Model, load_model
from asr.model.network import Network, StreamState
from asr.recognize.exported import (
    CONTENTS,
    FORMAT,
    GRAPH,
    INPUTS,
    OUTPUTS,
    Contents,
    graph_metadata,
    is_export,
)
from asr.recognize.quantize import quantize

log = logging.getLogger(__name__)

TOKENS = "tokens.txt"
OPSET = 18
MAX_PARAMETERS = 500_000_000  # an ONNX file holds 2 GiB


class Step(nn.Module):
    """`Network.encode_window` and the CTC head, on plain tensors."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, samples: Tensor, present: Tensor, commit_frames: Tensor, state: StreamState
    ) -> tuple[Tensor, ...]:
        commit = cast(int, commit_frames.item())  # stays a symbol, where `int` would fix its value
        encoded, state = self.network.encode_window(samples, present, state, commit)
        return self.network.log_probs(encoded), *state


def export(source: Path, out: Path, int8: bool = False) -> None:
    """Write the folder `out`, which appears only once it is complete."""
    if is_export(source):
        raise UserError(f"{source}: is an export already; give the model that it was made from")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out}: exists already; remove it, or name a new folder")
    model = load_model(source)
    if sum(weight.numel() for weight in model.network.parameters()) > MAX_PARAMETERS:
        raise UserError(f"{source}: too large to export; the limit is {MAX_PARAMETERS:,} weights")
    with atomic(out.resolve()) as folder:
        folder.mkdir()
        for name in (TOKENIZER, *_language_models(model.description)):
            shutil.copyfile(source / name, folder / name)
        log.info("tracing %d layers, which takes a few seconds each", model.network.config.layers)
        graph = trace(model.network)
        if int8:
            quantize(graph)
        save_export(folder, graph, model)


def trace(network: Network) -> ir.Model:
    """The streams, window, left context and committed frames are all free at run time."""
    streams, window, left, commit = 3, 11, 7, 5  # distinct and above 1, or tracing would fix them
    state = StreamState(*(torch.cat([part] * streams) for part in network.initial_state(left)))
    samples = torch.zeros(streams, network.grid.samples(window))
    present = torch.full([streams], window)
    example = samples, present, torch.tensor(commit), state
    free = torch.export.Dim.DYNAMIC
    axes = torch.export.ShapesCollection()
    axes[present] = axes[state.seen] = axes[state.convolution] = {0: free}
    axes[samples], axes[state.attention] = {0: free, 1: free}, {0: free, 2: free}
    for exporter in ("torch.onnx", "onnxscript"):
        logging.getLogger(exporter).setLevel(logging.ERROR)  # or they warn of no torchvision, say
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            torch.export.export(Step(network).eval(), example, dynamic_shapes=axes),
            input_names=INPUTS,
            output_names=OUTPUTS,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    _name_axes(program.model.graph)
    return ClearMetadataAndDocStringPass()(program.model).model  # stack traces, with their paths


def save_export(folder: Path, graph: ir.Model, model: Model) -> None:
    graph.metadata_props.update(graph_metadata(model.network.grid, model.tokenizer))
    ir.save(graph, folder / GRAPH)
    write_text(folder / TOKENS, "".join(f"{piece}\n" for piece in model.tokenizer.pieces))
    write_json(folder / CONTENTS, Contents(FORMAT, msgspec.to_builtins(model.description)))


def _name_axes(graph: ir.Graph) -> None:
    """Tracing names the free axes with formulas. Give them the names that the manual uses."""
    samples, present, _, *state = graph.inputs
    log_probs, *following = graph.outputs
    samples.shape, present.shape = ir.Shape(["streams", "samples"]), ir.Shape(["streams"])
    log_probs.shape = ir.Shape(["streams", "commit_frames", *(log_probs.shape or ())[2:]])
    for before, after in zip(state, following, strict=True):
        names = iter(["streams", "left_frames"])
        sizes = [size if isinstance(size, int) else next(names) for size in before.shape or ()]
        before.shape = after.shape = ir.Shape(sizes)


def _language_models(description: Description) -> list[str]:
    names = [description.lm.file] if description.lm else []
    if description.rescoring and description.rescoring.transformer:
        names.append(TRANSFORMER_LM)
    return names
