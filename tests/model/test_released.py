"""What release 0.1.0 wrote keeps opening. Never regenerate the files in format1/."""

from pathlib import Path

import numpy as np
import pytest

from asr.recognize.recognizer import Recognizer
from asr.train.checkpoint import load_trained

STORED = Path(__file__).with_name("format1")


def sweep():
    time = np.arange(8000) / 16_000
    return (
        0.3 * np.sin(2 * np.pi * (200 + 7000 * time) * time) + 0.01 * np.sin(1e7 * time**2)
    ).astype("f4")


@pytest.mark.parametrize("name", ["model", "last.ckpt"])
def test_a_model_folder_and_a_checkpoint_compute_what_they_did(name):
    recognizer = Recognizer(load_trained(STORED / name), beam=1)
    (encoded,) = recognizer.encode([sweep()], None)
    expected = np.loadtxt(STORED / "log_probs.txt")
    np.testing.assert_allclose(recognizer.log_probs(encoded), expected, atol=2e-3)
