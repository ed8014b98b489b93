import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, ctc_loss
from torch.testing import assert_close

from asr.data.tokenizer import END
from asr.model.chunking import Chunking
from asr.train.loss import batch_losses, group_targets
from tests.train.examples import CONFIG, flat_gradient, make_network, noise, noise_batch

CHUNKING = Chunking(4, 8)


def losses_of_one_utterance(network, frames):
    batch, text = noise_batch([frames], CHUNKING), noise(frames).tokens
    encoded = network.encode(batch.pack, CHUNKING, batch.masks)
    labels = torch.tensor([END, *text, END])
    ctc = ctc_loss(network.log_probs(encoded), labels[1:-1], [frames], [len(text)], 0, "sum")
    logits = network.decoder(labels[None, :-1], encoded[None], None)[0]
    attention = cross_entropy(logits, labels[1:], label_smoothing=0.1, reduction="sum")
    return torch.stack([0.3 * ctc + 0.7 * attention, ctc, attention])


def test_a_packs_losses_and_gradient_are_the_sums_of_its_utterances():
    lengths, packed, single = [9, 40, 1, 22, 13], make_network(), make_network()
    actual = batch_losses(packed, noise_batch(lengths, CHUNKING), CONFIG.loss, fast=False)
    expected = sum(losses_of_one_utterance(single, frames) for frames in lengths)
    (actual[0] + expected[0]).backward()
    assert_close(actual, expected)
    assert_close(flat_gradient(packed), flat_gradient(single), atol=1e-3, rtol=1e-3)


def test_an_empty_pack_gives_every_weight_a_zero_gradient():
    network = make_network()
    losses = batch_losses(network, noise_batch([], CHUNKING), CONFIG.loss, fast=False)
    losses[0].backward()
    assert not losses.any() and not flat_gradient(network).any()


@pytest.mark.parametrize("fewest", [False, True])
@given(st.lists(st.integers(1, 900), min_size=1, max_size=40))
def test_groups_hold_each_frame_once_and_at_most_double_the_pack(fewest, lengths):
    groups = group_targets(lengths, [[3]] * len(lengths), fewest)
    frames = torch.cat([group.frames[~group.padding] for group in groups])
    assert frames.sort().values.equal(torch.arange(sum(lengths)))
    assert sum(group.frames.numel() for group in groups) <= 2 * sum(lengths)


def test_a_few_short_utterances_cost_the_fast_path_no_further_decoder_pass():
    lengths = [400, 30, 380, 90, 350, 10, 390]
    assert len(noise_batch(lengths, CHUNKING).targets) == 4
    assert len(noise_batch(lengths, CHUNKING, capacity=1792).targets) == 1
