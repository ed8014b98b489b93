import json
import subprocess
import sys

import pytest

from asr.cli.main import main


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ref").write_text("anna-1 Hello, world\nanna-2 good day\nben_1 yes\n")
    (tmp_path / "hyp").write_text("hello world (anna-1)\nyes yes (ben_1)\n")


def score(capsys, *arguments):
    assert main(["score", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_published_systems_get_their_published_totals(real_data, capsys):
    names = ("ref", "rnnt.hyp", "rnnt-lm.hyp")
    found = score(capsys, *(real_data / "scoring" / f"test-clean.{name}" for name in names))
    assert [(s["errors"], s["words"], s["utterances"]) for s in found["systems"]] == [
        (1921, 52576, 2620),
        (1467, 52576, 2620),
    ]
    assert [round(s["wer"], 3) for s in found["systems"]] == [3.654, 2.790]
    assert found["p_value"] < 1e-6


def test_the_summary_gives_the_kinds_and_reports_what_is_missing(files, capsys):
    assert main(["score", "ref", "hyp"]) == 0
    out, err = capsys.readouterr()
    assert "WER 80.00%" in out
    assert "4 errors in 5 words: 1 substituted, 2 deleted, 1 inserted" in out
    assert "hyp: no hypothesis for 1 of 3 references, first 'anna-2'" in err


def test_a_convention_applies_to_both_sides(files, capsys):
    found = score(capsys, "ref", "hyp", "--convention", "librispeech", "--case-sensitive")
    assert found["substitutions"] == 0


def test_speakers_come_from_the_ids(files, capsys):
    speakers = score(capsys, "ref", "hyp", "--per-speaker")["speakers"]
    assert {name: row["wer"] for name, row in speakers.items()} == {"anna": 75, "ben": 100}


def test_a_comparison_says_whether_it_is_significant(files, capsys):
    assert main(["score", "ref", "hyp", "ref"]) == 0
    out = capsys.readouterr().out
    assert "Second minus first: -80.00 points" in out
    assert "p = 0.25, not significant" in out


def test_scoring_and_tables_need_neither_torch_nor_matplotlib(files):
    program = (
        "import sys, asr.scoring.tables; from asr.cli.main import main;"
        "sys.exit(main(['score', 'ref', 'hyp']) or {'torch', 'matplotlib'} & set(sys.modules) or 0)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
