import numpy as np
import pytest
import torch
from torch.nn import functional

from asr.data.index import Index, build_index, ctc_frames
from asr.data.manifest import Utterance
from asr.data.perturbation import Perturbation
from asr.data.tokenizer import TokenizerConfig, train_tokenizer
from asr.errors import UserError
from tests.model.small import small_config

GRID = small_config().grid
TEXT = "BOOKKEEPER"  # 11 tokens with the word's start, and 3 repeats


def perturbation(folder, frames):
    tokenizer = train_tokenizer(lambda: [TEXT], TokenizerConfig("char"))
    rows = [
        Utterance(
            id=f"u{row}", audio_filepath="", duration=GRID.samples(count) / GRID.rate, text=TEXT
        )
        for row, count in enumerate(frames)
    ]
    build_index(rows, tokenizer, folder)
    return Perturbation(Index(folder), GRID, (0.9, 1.0, 1.1))


@pytest.mark.parametrize("tokens", [[3], [3, 3], [3, 4, 4, 4, 3]])
def test_the_limit_is_exactly_where_the_ctc_loss_becomes_infinite(tokens):
    def loss(frames):
        return functional.ctc_loss(torch.zeros(9, 5), torch.tensor(tokens), [frames], [len(tokens)])

    assert loss(ctc_frames(tokens)).isfinite()
    assert loss(ctc_frames(tokens) - 1).isinf()


def test_impossible_utterances_are_named_and_no_speed_makes_another_impossible(tmp_path, caplog):
    perturbed = perturbation(tmp_path, [13, 14, 15, 50])
    assert all((slots > 0).tolist() == [False, True, True, True] for slots in perturbed.slots(40))
    assert "1 of 4 training utterances (u0) have more tokens than frames" in caplog.text
    epochs = [perturbed.speeds_and_frames(np.arange(1, 4), epoch) for epoch in range(3)]
    speeds, frames = np.array(epochs).transpose(1, 2, 0)
    assert frames.min() == 14
    assert (sorted(speeds[0]), sorted(speeds[2])) == ([0.9, 1, 1], [0.9, 1, 1.1])


def test_a_mostly_impossible_set_stops_the_run(tmp_path):
    with pytest.raises(UserError, match="2 of 3 training utterances"):
        perturbation(tmp_path, [5, 13, 50]).slots(40)
