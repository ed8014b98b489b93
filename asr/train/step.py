"""The parts of one update, free of Lightning, so that benchmarks time the same code."""

import math

import torch
from torch import Tensor

from asr.kernels.attention import MIN_SPARSE_HEAD_SIZE
from asr.model.network import Network
from asr.train.batches import Batch
from asr.train.config import LossConfig, OptimConfig
from asr.train.loss import ctc_and_attention_losses


def has_fast_path(network: Network, device: torch.device) -> bool:
    """bf16 needs an Ampere GPU or a later one."""
    return (
        device.type == "cuda"
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and network.encoder.head_width >= MIN_SPARSE_HEAD_SIZE
    )


def compile_blocks(network: Network) -> None:
    """Blocks share one compilation, and DDP can send one's gradients while the next is computed."""
    for block in network.encoder.blocks:
        block.compile(fullgraph=True, dynamic=False)


def batch_losses(network: Network, batch: Batch, config: LossConfig, fast: bool) -> Tensor:
    """The joint, CTC and attention losses [3], each summed over the batch."""
    torch.manual_seed(batch.dropout_seed)
    with torch.autocast(network.device.type, torch.bfloat16, enabled=fast):
        encoded = network.encode(batch.pack, batch.chunking, batch.masks, sparse=fast)
        parts = ctc_and_attention_losses(network, encoded, batch.targets, config.label_smoothing)
    joint = config.ctc_weight * parts[0] + (1 - config.ctc_weight) * parts[1]
    return batch.weight * torch.cat([joint[None], parts])


def make_optimizer(network: torch.nn.Module, config: OptimConfig) -> torch.optim.AdamW:
    matrices = [weight for weight in network.parameters() if weight.dim() > 1]
    vectors = [weight for weight in network.parameters() if weight.dim() <= 1]
    return torch.optim.AdamW(
        [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}],
        lr=config.lr,
        betas=(0.9, 0.98),
        weight_decay=config.weight_decay,
        fused=True,
    )


def learning_rate(step: int, total_steps: int, config: OptimConfig) -> float:
    if step < config.warmup_steps:
        return config.lr * (step + 1) / config.warmup_steps
    progress = (step - config.warmup_steps) / (total_steps - config.warmup_steps)
    return config.lr * (1 + math.cos(math.pi * progress)) / 2


def arm_optimizer(optimizer: torch.optim.Optimizer, lr: float, clip_norm: float) -> Tensor:
    """Set up the next `step()`, and return whether it will be skipped as not finite.

    Fused AdamW divides by `grad_scale` and does nothing if `found_inf` is set, as it does for a
    GradScaler. So clipping and skipping cost no extra pass and no wait for the device.
    """
    gradients = []
    for group in optimizer.param_groups:
        group["lr"] = lr
        gradients += [weight.grad for weight in group["params"]]
    norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
    skipped = ~norm.isfinite()
    vars(optimizer).update(grad_scale=(norm / clip_norm).clamp(min=1), found_inf=skipped.float())
    return skipped
