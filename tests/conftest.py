import os
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")

TRAINED_SETTINGS = [
    "pretrain=false",
    "optim.epochs=6",
    "augment.gain_db=0",
    "tune.lm_weights=[0.5]",
    "tune.word_bonuses=[1]",
]


@pytest.fixture(scope="session")
def real_data():
    """The folder of real speech, text and scored hypotheses, which is not in the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("ASR_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs real data: set ASR_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The experiment folder of a briefly trained demo model. Do not change it.

    It has model/ (with a tuned LM) and data/{train,dev,test}.jsonl. Test processes share it.
    """
    from asr.cli.main import main

    base = tmp_path_factory.getbasetemp()
    exp = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"
    with FileLock(f"{exp}.lock"):
        assert main(["run", "demo", f"exp={exp}", "--to", "tune", *TRAINED_SETTINGS]) == 0
    return exp
