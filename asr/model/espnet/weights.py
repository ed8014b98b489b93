"""From ESPnet's parameters to ours. Every one must be used, or the model is not the same."""

import torch
from torch import Tensor

from asr.model.config import ModelConfig

_BATCH_NORM_EPSILON = 1e-5
_BLOCK = {
    "first_feed_forward.0": "norm_ff_macaron",
    "first_feed_forward.1": "feed_forward_macaron.w_1",
    "first_feed_forward.4": "feed_forward_macaron.w_2",
    "attention.norm": "norm_mha",
    "attention.output": "self_attn.linear_out",
    "convolution.norm": "norm_conv",
    "convolution.gate": "conv_module.pointwise_conv1",
    "convolution.output": "conv_module.pointwise_conv2",
    "second_feed_forward.0": "norm_ff",
    "second_feed_forward.1": "feed_forward.w_1",
    "second_feed_forward.4": "feed_forward.w_2",
    "norm": "norm_final",
}
_DECODER_LAYER = {
    "self_attn.out_proj": "self_attn.linear_out",
    "multihead_attn.out_proj": "src_attn.linear_out",
    "linear1": "feed_forward.w_1",
    "linear2": "feed_forward.w_2",
    "norm1": "norm1",
    "norm2": "norm2",
    "norm3": "norm3",
}


class Translation:
    """`ours` fills as `theirs` empties. A missing parameter raises KeyError with its name."""

    def __init__(self, theirs: dict[str, Tensor], config: ModelConfig, order: list[int]) -> None:
        self.theirs = {name: value.float() for name, value in theirs.items()}
        self.ours: dict[str, Tensor] = {}
        self._subsampling(config)
        for layer in range(config.layers):
            self._block(f"encoder.blocks.{layer}", f"encoder.encoders.{layer}")
        self._layer("encoder.norm", "encoder.after_norm")
        self._layer("ctc", "ctc.ctc_lo", order)
        if config.decoder_layers:
            self._decoder(config, order)

    def normalisation(self, bins: int, means: bool, deviations: bool) -> None:
        mean, std = (self.theirs.pop(f"normalize.{name}", None) for name in ("mean", "std"))
        if (means and mean is None) or (deviations and std is None):
            raise KeyError("normalize.mean and normalize.std")
        self.ours["features.mean"] = mean if means and mean is not None else torch.zeros(bins)
        self.ours["features.std"] = std if deviations and std is not None else torch.ones(bins)

    def _layer(self, ours: str, theirs: str, rows: list[int] | None = None) -> None:
        for part in ("weight", "bias"):
            value = self.theirs.pop(f"{theirs}.{part}")
            value = value[..., 0] if value.dim() == 3 else value  # a pointwise convolution
            if rows and len(value) != len(rows):
                raise KeyError(f"{theirs}.{part} for the {len(rows)} tokens of token_list")
            self.ours[f"{ours}.{part}"] = value[rows] if rows else value

    def _joined(self, ours: str, theirs: str) -> None:
        for part in ("weight", "bias"):
            values = [self.theirs.pop(f"{theirs}.linear_{name}.{part}") for name in "qkv"]
            self.ours[ours + part] = torch.cat(values)

    def _subsampling(self, config: ModelConfig) -> None:
        for index in range(0, 2 * (config.subsampling.bit_length() - 1), 2):
            self._layer(f"subsampling.convolutions.{index}", f"encoder.embed.conv.{index}")
        sequential = "encoder.embed.out.0.weight" in self.theirs
        self._layer("subsampling.output", "encoder.embed.out" + ".0" * sequential)
        # ESPnet flattens channels before mel bins, and scales the result by the root of the width.
        weight = self.ours["subsampling.output.weight"].unflatten(1, (config.width, -1))
        self.ours["subsampling.output.weight"] = weight.mT.flatten(1) * config.width**0.5
        self.ours["subsampling.output.bias"] = (
            self.ours["subsampling.output.bias"] * config.width**0.5
        )

    def _block(self, ours: str, theirs: str) -> None:
        for name, source in _BLOCK.items():
            self._layer(f"{ours}.{name}", f"{theirs}.{source}")
        self._joined(f"{ours}.attention.query_key_value.", f"{theirs}.self_attn")

        def take(name: str) -> Tensor:
            return self.theirs.pop(f"{theirs}.{name}")

        variance = take("conv_module.norm.running_var") + _BATCH_NORM_EPSILON
        scale = take("conv_module.norm.weight") / variance.sqrt()
        shift = take("conv_module.norm.bias") - scale * take("conv_module.norm.running_mean")
        self.theirs.pop(f"{theirs}.conv_module.norm.num_batches_tracked", None)
        own = {
            "attention.positions.projection.weight": take("self_attn.linear_pos.weight"),
            "attention.positions.content_bias": take("self_attn.pos_bias_u"),
            "attention.positions.position_bias": take("self_attn.pos_bias_v"),
            "convolution.taps": take("conv_module.depthwise_conv.weight")[:, 0],
            "convolution.bias": take("conv_module.depthwise_conv.bias"),
            "convolution.depthwise_norm.scale": scale,
            "convolution.depthwise_norm.shift": shift,
        }
        self.ours |= {f"{ours}.{name}": value for name, value in own.items()}

    def _decoder(self, config: ModelConfig, order: list[int]) -> None:
        self._layer("decoder.output", "decoder.output_layer", order)
        self._layer("decoder.norm", "decoder.after_norm")
        embedding = self.theirs.pop("decoder.embed.0.weight")
        self.ours["decoder.embedding.weight"] = embedding[order] * config.width**0.5
        for layer in range(config.decoder_layers):
            ours, theirs = f"decoder.layers.{layer}", f"decoder.decoders.{layer}"
            for name, source in _DECODER_LAYER.items():
                self._layer(f"{ours}.{name}", f"{theirs}.{source}")
            self._joined(f"{ours}.self_attn.in_proj_", f"{theirs}.self_attn")
            self._joined(f"{ours}.multihead_attn.in_proj_", f"{theirs}.src_attn")
