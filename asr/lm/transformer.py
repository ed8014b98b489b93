"""A Transformer LM: the speech encoder's blocks on packed sentences, in chunks of one token."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from asr.data.tokenizer import BLANK, END
from asr.model.chunking import Chunking
from asr.model.config import TransformerLmConfig
from asr.model.encoder import Encoder
from asr.model.reach import pack_reach

_CAUSAL = Chunking(chunk_frames=1)


class TextPack(NamedTuple):
    inputs: Tensor  # [tokens]: END, then each sentence
    targets: Tensor  # [tokens]: each sentence, then END; BLANK where the pack is padded
    lengths: tuple[int, ...]


def pack_sentences(sentences: Sequence[Sequence[int]], capacity: int | None = None) -> TextPack:
    inputs = [token for sentence in sentences for token in (END, *sentence)]
    targets = [token for sentence in sentences for token in (*sentence, END)]
    padding = [BLANK] * ((capacity or max(len(inputs), 1)) - len(inputs))
    lengths = tuple(len(sentence) + 1 for sentence in sentences)
    return TextPack(torch.tensor(inputs + padding), torch.tensor(targets + padding), lengths)


class TransformerLM(nn.Module):
    def __init__(self, config: TransformerLmConfig, vocabulary: int) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(vocabulary, config.width)
        self.encoder = Encoder(config.as_encoder())
        self.output = nn.Linear(config.width, vocabulary)

    def forward(self, pack: TextPack, sparse: bool = False) -> Tensor:
        """The negative log-probability of each target [tokens]; 0 for padding."""
        device = self.output.weight.device
        reach = pack_reach(pack.lengths, len(pack.inputs), _CAUSAL, device, sparse)
        encoded, _ = self.encoder(self.embedding(pack.inputs.to(device)), reach)
        logits, targets = self.output(encoded).float(), pack.targets.to(device)
        return functional.cross_entropy(logits, targets, ignore_index=BLANK, reduction="none")

    @torch.inference_mode()
    def log_probs(self, sentences: Sequence[Sequence[int]]) -> Tensor:
        """Each sentence's log-probability [sentences], its end included."""
        pack = pack_sentences(sentences)
        return -torch.stack([part.sum() for part in self(pack).split(pack.lengths)])
