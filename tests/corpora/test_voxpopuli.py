import csv
import gzip
import os
import shutil

import numpy as np
import pytest
import soundfile
from msgspec.structs import replace

from asr.corpora.corpus import DatasetConfig
from asr.corpora.prepare import locate, prepare, source_signature
from asr.data.manifest import read_manifest
from asr.errors import UserError
from tests.corpora.miniature import (
    noise,
    sentence,
    serve,
    voxpopuli_site,
    write_audio,
    write_voxpopuli,
)

CONFIG = DatasetConfig(name="voxpopuli", train=("train",), dev=("dev",), test=("test",))
TRAIN_IDS = [f"20150310-0900-PLENARY-6-en_20150310-09:15:02_{index}" for index in range(12)]


def training_rows(root, out):
    prepare(CONFIG, root, out)
    return list(read_manifest(out / "train.jsonl"))


def edit(path, old, new):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt") as file:
        text = file.read()
    with opener(path, "wt") as file:
        file.write(text.replace(old, new, 1))


@pytest.mark.parametrize("layout", ["raw", "segments", "parquet"])
def test_every_layout_gives_the_same_rows(tmp_path, layout):
    root = write_voxpopuli(tmp_path, layout)
    assert locate(CONFIG, tmp_path, tmp_path) == root
    rows = training_rows(root, tmp_path / "out")
    assert [(r.id, r.text, r.duration) for r in rows] == [(n, sentence(n), 1.25) for n in TRAIN_IDS]
    assert [row.speaker for row in rows[:2]] == ["55501", None]
    signature = source_signature(CONFIG, root)
    os.utime(next(p for p in root.rglob("*") if p.suffix in (".ogg", ".parquet")), (0, 0))
    assert source_signature(CONFIG, root) != signature


def test_raw_spans_are_joined_without_their_gaps_and_end_with_the_file(tmp_path):
    root = write_voxpopuli(tmp_path, "raw")
    edit(root / "asr_en.tsv.gz", "[[0.25, 0.75], [1.25, 2.0]]", "[(0.10005, 0.5), (23.5, 99)]")
    session, _ = soundfile.read(min(root.rglob("*.ogg")))
    cut, _ = soundfile.read(training_rows(root, tmp_path)[0].audio_filepath)
    np.testing.assert_allclose(cut, np.r_[session[1600:8000], session[376_000:]], atol=2**-15)


def test_parquet_audio_keeps_its_samples(tmp_path):
    row = training_rows(write_voxpopuli(tmp_path, "parquet"), tmp_path)[-1]
    np.testing.assert_allclose(
        soundfile.read(row.audio_filepath)[0], noise(row.id, 1.25), atol=2**-15
    )


def test_segments_may_have_underscores_for_colons_and_empty_ones_are_dropped(tmp_path):
    root = write_voxpopuli(tmp_path, "segments")
    for path in list(root.rglob("*.ogg")):
        path.rename(path.with_name(path.name.replace(":", "_")))
    edit(root / "transcribed_data/en/asr_train.tsv", f"\t{sentence(TRAIN_IDS[0])}.", "\t")
    assert [row.id for row in training_rows(root, tmp_path)] == TRAIN_IDS[1:]
    assert (tmp_path / "dropped.txt").read_text() == f"train {TRAIN_IDS[0]}: empty transcript\n"


def test_a_table_saved_by_a_spreadsheet_gives_the_same_rows(tmp_path):
    root = write_voxpopuli(tmp_path, "segments")
    clean = training_rows(root, tmp_path)
    table = root / "transcribed_data/en/asr_train.tsv"
    header, *records = (line.split("\t") for line in table.read_text().splitlines())
    with table.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, "excel-tab", quoting=csv.QUOTE_ALL)
        writer.writerows([map(str.upper, header), [""] * 8, *records])
    assert training_rows(root, tmp_path) == clean


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[[0.25, 0.75], ", "[[0.25], ", ":2: `vad` must be"),
        ("[[0.25, 0.75], ", "[print(1), ", ":2: `vad` must be"),
        ("|train|", "|", ":2: 13 fields in place of 14"),
        ("normed_text", "text", ":1: expected a header with"),
    ],
)
def test_a_bad_annotation_is_named_by_its_line(tmp_path, old, new, cause):
    root = write_voxpopuli(tmp_path, "raw", splits={"train": 1})
    edit(root / "asr_en.tsv.gz", old, new)
    with pytest.raises(UserError, match=f"asr_en.tsv.gz{cause}"):
        prepare(replace(CONFIG, dev=(), test=()), root, tmp_path)


@pytest.mark.parametrize(("layout", "pattern"), [("raw", "20150311*.ogg"), ("parquet", "valid*")])
def test_a_truncated_source_is_named(tmp_path, layout, pattern):
    root = write_voxpopuli(tmp_path, layout)
    path = next(root.rglob(pattern))
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(UserError, match=path.name):
        prepare(CONFIG, root, tmp_path)


def test_a_missing_shard_is_noticed(tmp_path):
    root = write_voxpopuli(tmp_path, "parquet")
    (root / "en/train-00001-of-00002.parquet").unlink()
    with pytest.raises(UserError, match="no full set of en/train-"):
        locate(CONFIG, root, tmp_path)


def test_only_the_needed_shards_are_downloaded_and_they_are_checked(tmp_path):
    site = voxpopuli_site(write_voxpopuli(tmp_path / "source", "parquet", "de"), "de")
    with serve(site) as server:
        config = replace(CONFIG, train=(), dev=(), language="de", mirror=server.url)
        root = locate(config, None, tmp_path)
        assert locate(config, None, tmp_path) == root
        names = [path.rpartition("/")[2] for path, _ in server.requests]
        assert names == ["de", "test-00000-of-00001.parquet"]
        assert prepare(config, root, tmp_path).test[0].utterances == 3
        shard = next(path for path in site if "validation" in path)
        site[shard] = site[shard][::-1]
        with pytest.raises(UserError, match="wrong checksum"):
            locate(replace(config, dev=("dev",)), None, tmp_path)


def test_the_real_spanish_table_keeps_every_row_and_accent(real_data, tmp_path):
    folder = tmp_path / "transcribed_data" / "es"
    write_audio(folder / "clip.ogg", noise(0, 0.1))
    table = shutil.copy(real_data / "formats/voxpopuli/asr_dev.tsv", folder / "asr_dev.tsv")
    records = [line.split("\t") for line in table.read_text(encoding="utf-8").splitlines()[1:]]
    for name, *_ in records:
        (folder / name[:4]).mkdir(exist_ok=True)
        os.link(folder / "clip.ogg", folder / name[:4] / f"{name}.ogg")
    prepare(DatasetConfig(name="voxpopuli", dev=("dev",), language="es"), tmp_path, tmp_path)
    rows = list(read_manifest(tmp_path / "dev.jsonl"))
    assert len(rows) == 300
    for row, (name, _, text, speaker, *_) in zip(rows, records, strict=True):
        assert (row.id, row.speaker or "None") == (name, speaker)
        assert row.text.split() == text.translate(str.maketrans(".;?", "   ")).split()
    assert set("áéíóúñü") <= set("".join(row.text for row in rows))
