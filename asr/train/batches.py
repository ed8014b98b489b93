"""From a scheduled update to this device's packs. Loader workers run this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from asr.data.audio import read_utterance
from asr.data.augment import SpecMasks, draw_masks
from asr.data.index import Index, ctc_frames
from asr.data.packing import Pack, pack_waveforms
from asr.data.schedule import Item
from asr.data.tokenizer import Tokenizer
from asr.errors import UserError
from asr.model.chunking import Chunking
from asr.train.config import TrainingConfig
from asr.train.loss import Targets, group_targets

# Independent random streams. Each is seeded by the step, so no state needs saving.
_CHUNKING, _MASKS, _DROPOUT = range(3)
_DURATION_TOLERANCE_FRAMES = 3  # manifests round their durations


class Order(NamedTuple):
    """One device's share of an update."""

    step: int
    longest_frames: int  # over all devices
    packs: dict[int, list[Item]]  # by the pack's number within the update


class Batch(NamedTuple):
    pack: Pack
    masks: SpecMasks
    targets: list[Targets]
    chunking: Chunking
    dropout_seed: int
    weight: float  # 0 for a filler, which keeps a device with no utterance in step with the rest


class Update(NamedTuple):
    step: int
    batches: list[Batch]
    seconds: float
    tokens: int
    utterances: int
    unreadable: list[str]  # why each skipped utterance was skipped


@dataclass
class UpdateReader(Dataset[Update]):
    index: Index
    tokenizer: Tokenizer
    config: TrainingConfig
    capacity: int | None  # fixes every pack's shapes

    def __getitem__(self, order: Order) -> Update:
        grid = self.config.model.grid
        rng = self._rng(_CHUNKING, order.step)
        chunking = self.config.chunking.draw(rng, grid, order.longest_frames)
        batches, loaded, unreadable = [], [], []
        for number, items in order.packs.items():
            examples = []
            for item in items:
                try:
                    examples.append(self._read(item, order.step))
                except UserError as error:
                    unreadable.append(str(error))
            seed = int(self._rng(_DROPOUT, order.step, number).integers(2**62))
            batches.append(make_batch(examples, self.config, chunking, seed, self.capacity))
            loaded += examples
        seconds = sum(len(example.waveform) for example in loaded) / grid.rate
        tokens = sum(len(example.tokens) for example in loaded)
        return Update(order.step, batches, seconds, tokens, len(loaded), unreadable)

    def _read(self, item: Item, step: int) -> "Example":
        row, grid = self.index[item.row], self.config.model.grid
        waveform, tokens = (
            read_utterance(row, grid.rate, item.speed),
            self.tokenizer.encode(row.text),
        )
        frames = grid.frames(len(waveform))
        if not max(ctc_frames(tokens), 1) <= frames <= item.frames + _DURATION_TOLERANCE_FRAMES:
            seconds = len(waveform) * item.speed / grid.rate
            raise UserError(
                f"{row.audio_filepath}: {row.id} lasts {seconds:.2f} s, but the manifest says "
                f"{row.duration:.2f} s; write it again with `asr manifest`"
            )
        rng = self._rng(_MASKS, step, item.row)
        return Example(waveform[: grid.samples(item.frames)], tokens, rng)

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.config.seed, *key])


class Example(NamedTuple):
    waveform: np.ndarray
    tokens: list[int]
    rng: np.random.Generator


def make_batch(
    examples: Sequence[Example],
    config: TrainingConfig,
    chunking: Chunking,
    dropout_seed: int,
    capacity: int | None,
) -> Batch:
    grid = config.model.grid
    filler = Example(np.zeros(grid.span, np.float32), [], np.random.default_rng(0))
    waveforms, texts, generators = zip(*(examples or [filler]), strict=True)
    pack = pack_waveforms(waveforms, grid, capacity)
    masks = draw_masks(pack, generators, grid, config.model.features.mel_bins, config.augment)
    targets = group_targets(pack.lengths, texts)
    return Batch(pack, masks, targets, chunking, dropout_seed, float(bool(examples)))
