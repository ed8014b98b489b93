"""The fork server imports this: one short run loads everything that a run needs."""

import contextlib
import io
import os
import tempfile
from pathlib import Path

os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}  # neither survives a fork

from asr.cli.main import main
from tests.train.commands import TINY, write_corpus

with (
    tempfile.TemporaryDirectory() as folder,
    contextlib.redirect_stderr(io.StringIO()),
    contextlib.redirect_stdout(io.StringIO()),
):
    main(["train", *TINY, *write_corpus(Path(folder)), f"exp={folder}/exp", "optim.epochs=1"])
