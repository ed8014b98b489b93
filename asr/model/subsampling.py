"""The convolutional front end, from feature frames to encoder frames."""

import torch
from torch import Tensor, nn

from asr.model.config import ModelConfig


class Subsampling(nn.Module):
    """Nothing is padded, so an output frame is the same wherever its input was cut."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        channels = config.subsampling_channels
        layers: list[nn.Module] = [nn.Conv2d(1, channels, 3, stride=2), nn.ReLU(inplace=True)]
        for _ in range(config.subsampling.bit_length() - 2):
            if config.subsampling_kind == "separable":
                layers.append(nn.Conv2d(channels, channels, 3, stride=2, groups=channels))
                layers.append(nn.Conv2d(channels, channels, 1))
            else:
                layers.append(nn.Conv2d(channels, channels, 3, stride=2))
            layers.append(nn.ReLU(inplace=True))
        for layer in layers:
            # PyTorch's default shrinks the signal until the blocks' random outputs drown it.
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                rectified = layer.groups == 1
                nn.init.kaiming_normal_(
                    layer.weight, nonlinearity="relu" if rectified else "linear"
                )
                nn.init.zeros_(layer.bias)
        self.convolutions = nn.Sequential(*layers)
        if config.subsampling_kind == "separable":  # a wide layer's CPU gradient would be slower
            self.convolutions.to(memory_format=torch.channels_last)
        bins = (config.features.mel_bins + 1) // config.subsampling - 1
        self.output = nn.Linear(bins * channels, config.width)

    def forward(self, features: Tensor) -> Tensor:
        """[batch, feature_frames, mel_bins] to [batch, frames, width]."""
        image = self.convolutions(features.unsqueeze(1))
        return self.output(image.permute(0, 2, 3, 1).flatten(2))
