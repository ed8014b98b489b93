"""The Triton kernel runs on a GPU where there is one, and in Triton's interpreter elsewhere."""

import pytest
import torch
from torch.nn.functional import ctc_loss
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from asr.kernels.ctc import Transcripts, ctc_losses, plain_ctc_losses
from tests.kernels.packs import randn, with_gradients
from tests.kernels.without_gpu import compile_without_spills, interpret

pytest.importorskip("triton")
kernels = pytest.importorskip("asr.kernels.ctc_triton")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's log(0)


@pytest.fixture(params=["plain", "triton"])
def losses(request, monkeypatch):
    """A function from logits, texts, frame counts and the blank to each utterance's loss."""
    function, device = plain_ctc_losses, "cpu"
    if request.param == "triton" and torch.cuda.is_available():
        function, device = ctc_losses, "cuda"
    elif request.param == "triton":
        function = interpret(kernels, monkeypatch).PackedCtc.apply

    def run(logits, *utterances, blank=0):
        transcripts = Transcripts(*(part.to(device) for part in as_tensors(*utterances)))
        return function(logits.to(device).log_softmax(-1), transcripts, blank).cpu()

    return run


def as_tensors(texts, frame_counts):
    rows = [torch.tensor([*text, -7]) for text in texts]  # padding must never be read
    counts = [len(text) for text in texts], frame_counts
    return pad_sequence(rows, batch_first=True, padding_value=-7), *map(torch.tensor, counts)


def padded_losses(logits, texts, frame_counts, blank):
    tokens, token_counts, lengths = as_tensors(texts, frame_counts)
    padded = pad_sequence(logits[: sum(frame_counts)].double().log_softmax(-1).split(frame_counts))
    return ctc_loss(padded, tokens.clamp(min=0), lengths, token_counts, blank, "none").float()


@pytest.mark.parametrize(
    ("texts", "frame_counts", "padding", "blank"),
    [
        ([[1, 2, 2, 3, 1, 2], [4], [3, 3, 3]], [17, 1, 5], 3, 0),
        ([[], [], [1, 2]], [1, 4, 2], 0, 0),
        ([[]], [1], 5, 0),
        ([[0, 0, 1], [3]], [9, 6], 0, 4),
    ],
)
def test_losses_and_gradients_equal_pytorchs_padded_loss(
    losses, texts, frame_counts, padding, blank
):
    logits = 3 * randn(sum(frame_counts) + padding, 5)
    actual, expected = (
        with_gradients(lambda x, f=f: f(x, texts, frame_counts, blank=blank), logits)
        for f in (losses, padded_losses)
    )
    assert_close(actual, expected, atol=1e-4, rtol=1e-5)


def test_a_transcript_may_outgrow_the_smallest_block(losses):
    text = [1 + number % 4 for number in range(kernels.MIN_BLOCK_STATES // 2)]
    arguments = randn(len(text) + 3, 5), [text], [len(text) + 3]
    assert_close(losses(*arguments), padded_losses(*arguments, 0), atol=0, rtol=1e-5)


def test_a_failure_is_not_finite_and_stays_in_its_utterance(losses):
    logits = randn(9, 5)
    logits[1] = torch.nan
    values, gradient = with_gradients(lambda x: losses(x, [[1], [2, 2], [3]], [3, 2, 4]), logits)
    assert values.isfinite().tolist() == [False, False, True]
    assert [part.isfinite().all() for part in gradient.split([3, 2, 4])] == [False, False, True]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernel_compiles_for_gpus_without_spilling_registers(backward, capability, tmp_path):
    kernel = kernels.sweep_kernel
    constants = {"BLANK": 0, "BACKWARD": backward, "BLOCK": kernels.MIN_BLOCK_STATES}
    constants |= {} if backward else {"scales_ptr": None, "gradient_ptr": None}
    types = ["*fp32"] * 5 + ["*i64"] * 4 + ["i32"] * 2
    signature = dict(zip(kernel.arg_names, types, strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    compile_without_spills(
        kernel, signature, constants, capability, tmp_path, num_warps=kernels.WARPS
    )
