import json
import shutil

import pytest

import asr
from asr.data.manifest import read_manifest
from asr.data.tokenizer import TokenizerConfig, train_tokenizer


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "a model, é")


def edit(folder, change):
    values = json.loads((folder / "config.json").read_text())
    change(values)
    (folder / "config.json").write_text(json.dumps(values))


def test_a_copied_folder_needs_nothing_from_its_experiment(trained, folder):
    audio = next(read_manifest(trained / "data/test.jsonl")).audio_filepath
    assert str(trained) not in (folder / "config.json").read_text()
    assert not any(path.is_symlink() for path in (trained / "model").iterdir())
    assert asr.load(folder).transcribe(audio) == asr.load(trained / "model").transcribe(audio)


def test_another_tokenizer_of_the_same_size_is_refused(trained, folder):
    texts = [row.text.upper() for row in read_manifest(trained / "data/train.jsonl")]
    other = train_tokenizer(lambda: texts, TokenizerConfig("char"))
    assert len(other.pieces) == len(asr.load(folder).model.tokenizer.pieces)
    (folder / "tokenizer.model").write_bytes(other.serialized)
    with pytest.raises(asr.UserError, match="another tokenizer"):
        asr.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda values: values.update(format=99, novelty=1), "format 99 is newer"),
        (lambda values: values["model"].update(layers=3), "do not fit"),
        (lambda values: values["model"].update(width=-1), "model.width"),
        (lambda values: values["lm"].update(file="../lm/lm.arpa"), "lm.file"),
    ],
)
def test_wrong_settings_are_refused_by_name(folder, change, message):
    edit(folder, change)
    with pytest.raises(asr.UserError, match=message):
        asr.load(folder)


@pytest.mark.parametrize("name", ["config.json", "weights.safetensors", "tokenizer.model"])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_truncated_file_is_named(folder, name, kept):
    (folder / name).write_bytes((folder / name).read_bytes()[:kept])
    with pytest.raises(asr.UserError, match=name):
        asr.load(folder)
