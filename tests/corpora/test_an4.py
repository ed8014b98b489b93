import tarfile

import pytest
import soundfile
from msgspec.structs import replace

from asr.corpora.corpus import DatasetConfig
from asr.corpora.prepare import locate, prepare
from asr.data.manifest import read_manifest
from asr.errors import UserError
from tests.corpora.miniature import an4_site, sentence, serve, write_an4, write_audio

CONFIG = DatasetConfig(name="an4", train=("train",), dev=("dev",), test=("test",))


def test_a_download_is_split_by_speaker_first_as_in_espnet(tmp_path):
    with serve(an4_site(write_an4(tmp_path / "source")), cuts=[1000]) as server:
        root = locate(replace(CONFIG, mirror=server.url), None, tmp_path)
    prepare(CONFIG, root, tmp_path)
    train, dev, test = (list(read_manifest(tmp_path / f"{s}.jsonl")) for s in CONFIG.splits)
    assert (len(train), len(dev), len(test)) == (12, 100, 3)
    espnet_ids = ["{1}-{0}-{2}".format(*row.id.split("-")) for row in dev + train]
    assert espnet_ids == sorted(set(espnet_ids))
    assert all(row.text == sentence(row.id).upper() for row in train + dev + test)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("NO ID", "transcription:4: expected the words"),
        ("AGAIN (an0-me0-b)", "transcription:4: the id an0-me0-b occurs twice"),
        ("UNLISTED (an9-me0-b)", "an9-me0-b: no audio file is listed"),
    ],
)
def test_a_bad_transcript_line_is_named(tmp_path, line, cause):
    root = write_an4(tmp_path, train=0)
    with (root / "etc/an4_test.transcription").open("a") as file:
        file.write(line)
    with pytest.raises(UserError, match=cause):
        prepare(replace(CONFIG, train=(), dev=()), root, tmp_path)


def test_the_real_corpus_has_its_published_size(real_data, tmp_path):
    with tarfile.open(real_data / "an4.tar") as tar:
        tar.extractall(tmp_path, filter="data")
    for path in list(tmp_path.rglob("*.flac")):  # the test data is stored as FLAC, losslessly
        write_audio(path.with_suffix(".sph"), soundfile.read(path, dtype="int16")[0], format="NIST")
    prepared = prepare(CONFIG, locate(CONFIG, tmp_path, tmp_path), tmp_path)
    assert [s.utterances for s in (prepared.train, *prepared.dev, *prepared.test)] == [
        848,
        100,
        130,
    ]
    assert (prepared.train.seconds + prepared.dev[0].seconds) / 3600 == pytest.approx(
        0.71, abs=0.01
    )
    assert sum(len(row.text.split()) for row in read_manifest(tmp_path / "test.jsonl")) == 773
