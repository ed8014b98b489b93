"""A second pass over n-best lists, by a Transformer LM, the attention decoder, or both."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asr.data.text_index import MAX_SENTENCE_TOKENS
from asr.data.tokenizer import BLANK, Tokenizer
from asr.lm.transformer import TransformerLM
from asr.model.decoder import Decoder, pad_tokens
from asr.model.folder import Model, Rescoring, fill, read_weights
from asr.search.hypothesis import Hypothesis


class Rivals(NamedTuple):
    """An n-best list. `evidence` [n, 3] has a column for each of `Rescoring.weights`."""

    hypotheses: Sequence[Hypothesis]
    evidence: np.ndarray

    def scores(self, weights: Sequence[float]) -> np.ndarray:
        return [hypothesis.score for hypothesis in self.hypotheses] + self.evidence @ weights

    def best(self, weights: Sequence[float]) -> Hypothesis:
        return self.hypotheses[int(self.scores(weights).argmax())]


@dataclass(frozen=True)
class Rescorer:
    tokenizer: Tokenizer
    config: Rescoring
    lm: TransformerLM | None
    decoder: Decoder | None

    @classmethod
    def load(cls, model: Model, config: Rescoring, lm_weights: Path | None) -> "Rescorer":
        """`lm_weights` is read only if `config` has a Transformer LM."""
        lm = None
        if config.transformer and lm_weights:
            lm = TransformerLM(config.transformer, len(model.tokenizer.pieces))
            fill(lm, read_weights(lm_weights, model.tokenizer), lm_weights)
            lm.to(model.network.device)
        decoder = model.network.decoder if config.attention else None
        return cls(model.tokenizer, config, lm, decoder)

    @property
    def name(self) -> str:
        return " + ".join(["Transformer"] * bool(self.lm) + ["attention"] * bool(self.decoder))

    def weigh(self, hypotheses: Sequence[Hypothesis], encoded: Tensor) -> Rivals:
        """Score one utterance's hypotheses as a batch. `encoded` is [frames, width].

        A text longer than any that the LM was trained on keeps its first-pass ranking.
        """
        texts = [self.tokenizer.encode(hypothesis.text) for hypothesis in hypotheses]
        evidence = np.zeros((len(texts), 3))
        if len(texts) > 1 and max(map(len, texts)) <= MAX_SENTENCE_TOKENS:
            if self.lm:
                evidence[:, 0] = self.lm.log_probs(texts).tolist()
            if self.decoder:
                evidence[:, 1] = attention_log_probs(self.decoder, texts, encoded).tolist()
            evidence[:, 2] = [len(hypothesis.words) for hypothesis in hypotheses]
        return Rivals(hypotheses, evidence)


@torch.inference_mode()
def attention_log_probs(decoder: Decoder, texts: Sequence[list[int]], encoded: Tensor) -> Tensor:
    tokens = pad_tokens(texts).to(encoded.device)
    logits = decoder(tokens[:, :-1], encoded.expand(len(texts), -1, -1), None)
    losses = torch.nn.functional.cross_entropy(
        logits.mT, tokens[:, 1:], ignore_index=BLANK, reduction="none"
    )
    return -losses.sum(dim=1)
