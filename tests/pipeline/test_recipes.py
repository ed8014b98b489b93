"""Whole recipes on miniature corpora. Their audio is noise, so no WER here means anything."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import asr
from asr.cli.main import main
from asr.data.manifest import read_manifest
from asr.model.folder import load_model
from asr.pipeline.compose import RECIPES
from asr.scoring.results import read_results
from tests.conftest import TRAINED_SETTINGS
from tests.corpora import miniature
from tests.corpora.miniature_wsj import write_wsj

QUICK = ["tune.lm_weights=[0.5]", "tune.word_bonuses=[0]", "decode.beam=4", "optim.warmup_steps=0"]
TINY = [
    "model=2x64x4",
    "model.layers=1",
    "model.width=16",
    "optim.epochs=1",
    "finetune.epochs=1",
    *QUICK,
]
SPLITS = {"learn": 8, "check": 2, "exam": 2}
LIBRISPEECH = ["data.train=learn", "data.dev=check", "data.test=exam", "tokenizer.size=60"]


def run_sh(recipe, *arguments, cwd):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [RECIPES / recipe / "run.sh", *TINY, *arguments]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    exp = cwd / "exp" / recipe
    assert done.stdout == (exp / "RESULTS.md").read_text()
    results = read_results(exp).results
    cells = {(r.system, r.lm, r.chunk_ms) for r in results}
    assert cells == {
        (s, lm, c)
        for s in ("pretrained", "finetuned")
        for lm in ("none", "4-gram")
        for c in (None, 640)
    }
    assert asr.load(exp / "model").model.description.chunking.streams
    return {result.test_set: result.score for result in results}


@pytest.fixture
def run(caplog):
    """Run a command; return the folders, relative to `exp`, of the stages that did any work."""

    def run(exp, *arguments):
        caplog.clear()
        with caplog.at_level(logging.INFO, "asr"):
            assert main([*map(str, arguments), f"exp={exp}"]) == 0
        started = (
            re.fullmatch(rf"\[\w+\] {exp}/([^:]+)(: changed.*)?", line) for line in caplog.messages
        )
        return {re.sub(r"/decode/.*?(-lm|-rescored)?$", r"/decode\1", m[1]) for m in started if m}

    return run


@pytest.fixture
def librispeech(tmp_path):
    corpus = miniature.write_librispeech(tmp_path, SPLITS)
    return ["run", "librispeech", f"corpus={corpus}", *TINY, *LIBRISPEECH]


def test_librispeech_runs_from_an_interrupted_download_to_its_table(tmp_path):
    site = miniature.librispeech_site(miniature.write_librispeech(tmp_path / "source", SPLITS))
    with miniature.serve(site, cuts=[10**6, 5000]) as server:
        scores = run_sh("librispeech", f"data.mirror={server.url}", *LIBRISPEECH, cwd=tmp_path)
    assert {name: score.words for name, score in scores.items()} == {"check": 6, "exam": 6}


def test_wsj_runs_from_its_discs_to_its_table(tmp_path):
    write_wsj(tmp_path / "ldc", "upper")
    scores = run_sh("wsj", "corpus=ldc", cwd=tmp_path)
    assert set(scores) == {"test_dev93", "test_eval92"}
    assert scores["test_eval92"].words == 6 + 4 + 3 + 5  # <NOISE> is no word


def test_voxpopuli_runs_from_a_download_to_its_table(tmp_path):
    site = miniature.voxpopuli_site(
        miniature.write_voxpopuli(tmp_path / "source", "parquet", "de"), "de"
    )
    with miniature.serve(site) as server:
        scores = run_sh("voxpopuli", f"data.mirror={server.url}", "data.language=de", cwd=tmp_path)
    assert len(scores) == 2


@pytest.mark.parametrize("layout", ["raw", "segments"])
def test_a_model_from_elsewhere_is_scored_by_the_test_corpus_rules(tmp_path, run, trained, layout):
    corpus, exp = miniature.write_voxpopuli(tmp_path, layout), tmp_path / "exp"
    done = run(exp, "run", "voxpopuli", f"corpus={corpus}", f"trained={trained / 'model'}")
    assert done == {"data", "trained/decode", "trained/decode-lm", "report"}
    assert {result.convention for result in read_results(exp).results} == {"voxpopuli"}
    assert not (exp / "data/train.jsonl").exists()


def test_a_change_reruns_exactly_what_depends_on_it(tmp_path, run, librispeech):
    exp, command = tmp_path / "exp", [*librispeech, "--to", "decode"]
    both = ("pretrained", "finetuned")
    assert {"data", "lm", "pretrained/train", "finetuned/train"} <= run(exp, *command)
    assert run(exp, *command) == set()
    assert (
        run(exp, *command, "trainer.workers=1", "trainer.devices=2", "trainer.batch_seconds=9")
        == set()
    )

    shutil.move(tmp_path / "LibriSpeech", tmp_path / "moved")
    command.append(f"corpus={tmp_path / 'moved'}")
    assert run(exp, *command) == {"data", "tokenizer/bpe-60-index"}

    command.append("lm.order=2")
    with_lm = {f"{name}/{stage}" for name in both for stage in ("tune/fusion", "decode-lm")}
    assert run(exp, *command) - {"model"} == {"lm", *with_lm}

    assert main([*command, f"exp={exp}", "model.width=32", "--from", "finetune"]) == 1
    earlier = (exp / "finetuned/train/last.ckpt").read_bytes()
    command.append("finetune.lr=0.01")
    redone = run(exp, *command)
    assert {"finetuned/train", "finetuned/decode", "model"} <= redone
    assert all(folder.startswith(("finetuned/", "model")) for folder in redone)
    assert (exp / "superseded/finetuned/train/1/last.ckpt").read_bytes() == earlier

    transcript = next((tmp_path / "moved/exam").rglob("*.trans.txt"))
    transcript.write_text(transcript.read_text().replace("\n", " AGAIN\n", 1))
    decoded = {f"{name}/{stage}" for name in both for stage in ("decode", "decode-lm")}
    assert run(exp, *command) == {"data", *decoded}


def test_a_table_shares_its_pretrained_models_and_sweeps_each_row(tmp_path, run, librispeech):
    exp, librispeech = tmp_path / "exp", [a for a in librispeech if not a.startswith("tune.")]
    done = run(
        exp, *librispeech, "experiment=table2", "lm.source=none", "sweep=true", "data.test=[]"
    )
    assert {folder for folder in done if folder.endswith("/train")} == {
        f"{row}/train" for row in "ABCDEF"
    }
    results = read_results(exp)
    for row, parent in ("DA", "FE"):
        start = json.loads((exp / parent / "train/stage.json").read_text())["digest"]
        assert results.systems[row].config["init"] == start
    points = [
        (r.sweep, r.chunk_ms, r.overlap, r.left_ms)
        for r in results.results
        if r.system == "B" and r.sweep
    ]
    assert len(points) == 13
    assert {("chunk", None, 0, None), ("overlap", 640, 0.75, 1280), ("left", 640, 0.5, 960)} < set(
        points
    )
    assert len(list((exp / "report").glob("*sweep*"))) >= 3
    assert (
        run(
            exp,
            *librispeech,
            "experiment=table2/D",
            "lm.source=none",
            "data.test=[]",
            "--to",
            "average",
        )
        == set()
    )


def test_rescoring_is_tuned_tabled_and_kept_in_the_model(tmp_path, run, trained):
    exp = shutil.copytree(trained, tmp_path / "exp")
    rescoring = [
        "rescore=small",
        "rescore.attention=true",
        "rescore.optim.epochs=6",
        "rescore.n_best=8",
    ]
    assert "trained/train" not in run(exp, "run", "demo", *TRAINED_SETTINGS, *rescoring)
    wers = {(r.lm, r.test_set, r.chunk_ms): r.score.wer for r in read_results(exp).results}
    assert wers["4-gram + Transformer + attention", "dev", None] <= wers["4-gram", "dev", None]
    rows = list(read_manifest(exp / "data/test.jsonl"))
    texts = asr.load(exp / "model", rescore=True).transcribe_many(
        row.audio_filepath for row in rows
    )
    tabled = read_manifest_texts(exp / "trained/decode/test/offline-lm-rescored/hypotheses.jsonl")
    assert [transcript.text for transcript in texts] == tabled


def read_manifest_texts(path):
    return [json.loads(line)["text"] for line in path.read_text().splitlines()]


@pytest.mark.parametrize("start", ["model", "trained/train/last.ckpt"])
def test_fine_tuning_starts_from_a_folder_or_a_checkpoint(tmp_path, run, trained, start):
    data = [f"data.train={trained / 'data/test.jsonl'}", f"data.dev={trained / 'data/dev.jsonl'}"]
    run(
        tmp_path / "exp",
        "train",
        f"init={trained / start}",
        *data,
        "optim.epochs=1",
        "optim.lr=1e-9",
    )
    (path,) = (tmp_path / "exp").rglob("*.ckpt")
    weights = torch.load(path, weights_only=True)["weights"]
    before = trained / start
    expected = (
        load_model(before).network.state_dict()
        if before.is_dir()
        else torch.load(before)["weights"]
    )
    torch.testing.assert_close(weights, expected, atol=1e-6, rtol=0)


def test_text_that_the_model_cannot_spell_needs_a_new_vocabulary(tmp_path, run, trained, capsys):
    corpus, exp = miniature.write_librispeech(tmp_path, SPLITS), tmp_path / "exp"
    command = ["train", "recipe=librispeech", f"corpus={corpus}", f"init={trained / 'model'}"]
    command += [*LIBRISPEECH[:3], "optim.epochs=1", "optim.lr=1e-9"]
    assert main([*command, f"exp={exp}"]) == 1
    assert re.search("cannot spell .*'E' x.*new_vocabulary=true", capsys.readouterr().err)
    run(exp, *command, "new_vocabulary=true")
    old, new = load_model(trained / "model"), load_model(exp / "model")
    assert new.tokenizer.unspellable("TREE") == ""
    torch.testing.assert_close(new.network.encoder.state_dict(), old.network.encoder.state_dict())


def test_without_kenlm_only_a_binary_lm_fails_and_before_any_training(
    tmp_path, run, librispeech, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    exp, binary = tmp_path / "exp", tmp_path / "lm.bin"
    binary.write_bytes(b"mmap lm http://kheafield.com/code format version 5\n")
    assert main([*librispeech, f"exp={exp}", f"lm.file={binary}"]) == 1
    assert "needs kenlm" in capsys.readouterr().err
    assert not (exp / "pretrained").exists()
    assert "finetuned/decode-lm" in run(exp, *librispeech, "--to", "decode")


def test_an_lm_in_another_letter_case_stops_the_run_before_training(
    tmp_path, trained, librispeech, capsys
):
    assert main([*librispeech, f"lm.file={trained / 'lm/lm.arpa'}", f"exp={tmp_path / 'exp'}"]) == 1
    assert "letter case" in capsys.readouterr().err
    assert not (tmp_path / "exp/pretrained").exists()
