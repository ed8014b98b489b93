import json
import subprocess
import sys

import pytest

from asr.data.manifest import Utterance, read_manifest, relative_to, write_manifest
from asr.errors import UserError

ROW = {"audio_filepath": "wav/a.wav", "duration": 1.5, "text": "hello"}


def read(folder, *rows):
    path = folder / "m.jsonl"
    path.write_text("".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in rows))
    return list(read_manifest(path))


def test_rows_survive_writing_and_reading(tmp_path):
    rows = [
        Utterance(id="a", audio_filepath=f"{tmp_path}/~/é.wav", duration=1, text='"é"\u2028b'),
        Utterance(id="b", audio_filepath=f"{tmp_path}/b.wav", duration=2, text="", offset=0),
        Utterance(id="c", audio_filepath="/c.wav", duration=2, text="c", channel=1, speaker="s"),
    ]
    write_manifest(tmp_path / "m.jsonl", (relative_to(tmp_path, row) for row in rows))
    assert list(read_manifest(tmp_path / "m.jsonl")) == rows
    assert '"b.wav"' in (tmp_path / "m.jsonl").read_text()


def test_nemos_other_spellings_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    (tmp_path / "b.txt").write_text("from\na file\n")
    first, second = read(
        tmp_path,
        {"audio_filename": "~/a.wav", "duration": 2, "normalized_text": "x", "speaker": 0},
        {"audio_filepath": "b.wav", "duration": "1.5", "text_filepath": "b.txt", "lang": "en"},
    )
    assert (first.audio_filepath, first.text, first.speaker) == ("/home/me/a.wav", "x", "0")
    assert (second.audio_filepath, second.text) == (f"{tmp_path}/b.wav", "from a file")


def test_made_up_ids_are_unique_and_survive_reordering(tmp_path):
    rows = [ROW, ROW | {"offset": 1.5}, ROW | {"audio_filepath": "my take.2.wav"}]
    ids = [row.id for row in read(tmp_path, *rows)]
    assert ids == ["a", "a-0001500", "my_take.2"]
    assert [row.id for row in read(tmp_path, "", *rows[::-1])] == ids[::-1]
    clashing = read(tmp_path, ROW, ROW, ROW, ROW, ROW | {"audio_filepath": "other/a.wav"})
    assert len({row.id for row in clashing}) == 5


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{oops", "malformed"),
        (ROW | {"duration": -1}, "duration"),
        (ROW | {"channel": -1}, "channel"),
        (ROW | {"text": None}, "no `text`"),
        (ROW | {"duration": None}, "no `duration`; `asr manifest`"),
        (ROW | {"audio_filepath": ""}, "no `audio_filepath`"),
        (ROW | {"id": 7}, "'7' occurs twice"),
    ],
)
def test_a_bad_row_is_named_with_its_line_and_cause(tmp_path, row, cause):
    with pytest.raises(UserError, match=f"m.jsonl:3: .*{cause}"):
        read(tmp_path, ROW | {"id": "7"}, "", row)


def test_a_real_nemo_manifest_is_read(real_data):
    rows = list(read_manifest(real_data / "formats/nemo/test_manifest.json"))
    assert len({row.id for row in rows}) == 130
    assert (rows[0].id, rows[0].duration) == ("an406-fcaw-b", 4.0)
    assert sum(len(row.text.split()) for row in rows) == 773


def test_manifests_need_no_numpy_and_importing_data_needs_no_torch():
    code = (
        "import sys, asr.data.manifest; assert 'numpy' not in sys.modules;"
        "import asr.corpora.custom; assert not {'torch', 'torchaudio', 'av'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
