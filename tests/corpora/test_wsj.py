import shutil

import numpy as np
import pytest
import soundfile

from asr.corpora import wsj_text
from asr.corpora.corpus import DatasetConfig
from asr.corpora.prepare import locate, prepare, source_signature
from asr.corpora.wsj import SPLITS
from asr.data.manifest import read_manifest
from asr.errors import UserError
from asr.files import read_lines
from tests.corpora.miniature_wsj import LAYOUTS, LM_SENTENCES, speak, write_wsj

CONFIG = DatasetConfig(
    name="wsj",
    train=("train_si284",),
    dev=("test_dev93",),
    test=tuple(split for split in SPLITS if split.startswith("test") and split != "test_dev93"),
    convention="wsj",
)


def prepared_rows(root, out, config=CONFIG):
    prepared = prepare(config, locate(config, root, out), out)
    splits = {config.train[0]: prepared.train} | {s.name: s for s in prepared.dev + prepared.test}
    return {name: list(read_manifest(out / split.manifest)) for name, split in splits.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_splits_samples_and_lm_text(tmp_path, layout):
    texts = write_wsj(tmp_path / "corpus", layout)
    splits = prepared_rows(tmp_path / "corpus", tmp_path / "out")
    assert len(splits) == 7
    for name, rows in splits.items():
        assert {row.id: row.text for row in rows} == texts[name]
        for row in rows:
            # libsndfile cannot read shorten, so this also shows that it was converted.
            samples, _ = soundfile.read(row.audio_filepath, dtype="int16")
            np.testing.assert_array_equal(samples, speak(row.text))
            assert (row.speaker, row.duration) == (row.id[:3], len(samples) / 16000)
    lm_text = [line for _, line in read_lines(tmp_path / "out" / "lm_text.txt.gz")]
    assert lm_text == [sentence.upper() for sentence in LM_SENTENCES]


def test_wsj0_alone_serves_its_own_splits_and_the_other_release_is_named(tmp_path, caplog):
    root = tmp_path / "corpus"
    texts = write_wsj(root)
    shutil.rmtree(root / "LDC94S13B")
    with pytest.raises(UserError, match=r"si_tr_s.ndx \(LDC94S13, disc 13-34.1\)"):
        locate(CONFIG, root, tmp_path)
    config = DatasetConfig(name="wsj", train=("train_si84",), test=("test_eval92",))
    rows = prepared_rows(root, tmp_path / "out", config)["train_si84"]
    assert [row.id for row in rows] == list(texts["train_si84"])
    assert "no LM text" in caplog.text


def test_the_disc_that_the_index_names_wins_over_another_copy(tmp_path):
    write_wsj(tmp_path / "corpus", "upper")
    other = tmp_path / "corpus/11-0.1/wsj0/si_tr_s/011/011c0201.wv1"
    other.parent.mkdir(parents=True)
    other.write_bytes(b"another recording")
    assert len(prepared_rows(tmp_path / "corpus", tmp_path / "out")["train_si284"]) == 8


def test_a_damaged_file_is_dropped_from_training_but_stops_a_test_set(tmp_path):
    root = tmp_path / "corpus"
    write_wsj(root, "merged")
    before = source_signature(CONFIG, root)
    damaged = root / "wsj0/si_tr_s/011/011c0202.wv1"
    damaged.write_bytes(damaged.read_bytes()[:9000])
    assert source_signature(CONFIG, root) != before
    assert len(prepared_rows(root, tmp_path / "out")["train_si284"]) == 7
    assert "011c0202.wv1: truncated" in (tmp_path / "out/dropped.txt").read_text()
    (root / "wsj0/si_et_20/440/440c0201.wv1").unlink()
    with pytest.raises(UserError, match=r"440c0201.wv1 \(disc 11-14.1\)"):
        prepared_rows(root, tmp_path / "out")


def test_real_shorten_files_are_converted_sample_for_sample(tmp_path, real_data):
    root, real = tmp_path / "corpus", real_data / "formats/shorten"
    write_wsj(root, "merged")
    twins = {"440c0201": "an406-fcaw-b", "440c0202": "an408-fcaw-b"}
    for name, twin in twins.items():
        shutil.copyfile(real / f"{twin}.wv1", root / f"wsj0/si_et_20/440/{name}.wv1")
    for row in prepared_rows(root, tmp_path / "out")["test_eval92"][:2]:
        expected, _ = soundfile.read(real / f"{twins[row.id]}.wav")
        np.testing.assert_array_equal(soundfile.read(row.audio_filepath)[0], expected)


@pytest.mark.parametrize(
    ("dot", "expected"),
    [
        (r"don\'t Mr\. Q\. R\. Vale", "DON'T MR. Q. R. VALE"),
        (r"ten \%PERCENT two \.POINT five", "TEN PERCENT TWO POINT FIVE"),
        ("a [<chair_creak] b [paper_rustle>] c", "A B C"),
        ("a [bell/] b [/bell] c d[/bell]", "A B C"),
        (r"~ and . so \. ~", "AND SO"),
        ("[cough] [cough] a[cough] b", "<NOISE> <NOISE> <NOISE> B"),
        (r"<the> <it\'s> a", "THE IT'S A"),
        (r"a \-\-DASH b", "A -DASH B"),
        (r"a \,COMMA \.PERIOD \"DOUBLE\-QUOTE", 'A ,COMMA .PERIOD "DOUBLE-QUOTE'),
        ("*nuclear* so: mar(ket)- !very", "*NUCLEAR* SO: MAR(KET)- !VERY"),
        ("<mid-way> [two-part] <*in*>", "<MID-WAY> [TWO-PART] <*IN*>"),
    ],
)
def test_transcripts_are_normalised_as_kaldi_does(dot, expected):
    assert wsj_text.normalize(dot) == expected


def test_a_bad_transcript_line_or_lm_file_is_named(tmp_path):
    path = tmp_path / "file"
    path.write_text("Fine (011C0201) \nno id here\n")
    lines = wsj_text.read_dot(path)
    assert next(lines) == ("011c0201", "FINE")
    with pytest.raises(UserError, match="file:2: expected the words"):
        next(lines)
    with pytest.raises(UserError, match="file: damaged compressed file"):
        wsj_text.read_lm_text(path)
