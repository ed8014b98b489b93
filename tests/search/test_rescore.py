import pytest
import torch
from torch.testing import assert_close

from asr.data.text_index import MAX_SENTENCE_TOKENS, TextIndex, build_text_index
from asr.data.tokenizer import END, TokenizerConfig, train_tokenizer
from asr.errors import UserError
from asr.lm.transformer import TransformerLM, pack_sentences
from asr.model.config import TransformerLmConfig
from asr.search.rescore import attention_log_probs
from tests.model.small import small_network

TEXTS = [[3, 4, 5, 6], [], [7], [3, 4, 8, 8, 9, 10]]


@pytest.fixture(scope="module")
def lm():
    torch.manual_seed(0)
    return TransformerLM(TransformerLmConfig(2, 16, 2, 32), vocabulary=12).eval()


def test_sentences_score_the_same_in_a_pack_as_alone(lm):
    assert_close(lm.log_probs(TEXTS), torch.cat([lm.log_probs([text]) for text in TEXTS]))
    assert_close(lm(pack_sentences(TEXTS, capacity=40)).sum(), -lm.log_probs(TEXTS).sum())


def test_a_token_is_predicted_from_its_past_alone(lm):
    first, second = (lm(pack_sentences([text])) for text in (TEXTS[0], TEXTS[3]))
    assert_close(first[:2], second[:2])
    assert first[2] != second[2]


@torch.no_grad()
def test_batched_attention_scores_equal_token_by_token_ones():
    decoder, encoded = small_network().decoder, torch.randn(9, 16, generator=torch.manual_seed(0))

    def slow(text):
        steps = (
            decoder(torch.tensor([[END, *text[:n]]]), encoded[None], None)
            for n in range(len(text) + 1)
        )
        return sum(
            logits[0, -1].log_softmax(0)[token]
            for logits, token in zip(steps, [*text, END], strict=True)
        )

    assert_close(
        attention_log_probs(decoder, TEXTS, encoded), torch.stack([slow(t) for t in TEXTS])
    )


def test_the_text_index_holds_every_sentence_once_and_reports_endless_ones(tmp_path, caplog):
    sentences = [f"line {'ab' * (n % 40)}" for n in range(300)]
    tokenizer = train_tokenizer(lambda: sentences, TokenizerConfig("char"))
    build_text_index(iter([*sentences, "a" * MAX_SENTENCE_TOKENS]), tokenizer, tmp_path)
    index = TextIndex(tmp_path)
    stored = [tokenizer.decode(text) for row in range(len(index.sizes)) for text in index[row]]
    assert stored == [sentence.strip() for sentence in sentences]
    assert "Left out: 1 sentences" in caplog.text
    with pytest.raises(UserError, match="cannot spell"):
        build_text_index(["LINE AB"], tokenizer, tmp_path)
