import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real speech, text and scored hypotheses, which is not in the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("ASR_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs real data: set ASR_TEST_DATA")
    return folder
