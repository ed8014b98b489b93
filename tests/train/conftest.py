import pytest

from tests.train.commands import Run, write_corpus


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("tones"))


@pytest.fixture
def run(tmp_path, tones):
    return Run(tmp_path / "exp", *tones)


@pytest.fixture(scope="session")
def uninterrupted(tmp_path_factory, tones):
    return Run(tmp_path_factory.mktemp("whole") / "exp", *tones).finish()
