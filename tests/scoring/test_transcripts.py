import gzip

import pytest

from asr.data.manifest import read_manifest
from asr.errors import UserError
from asr.scoring.transcripts import MAX_CHARACTERS, read_hypotheses, read_references

EXPECTED = {"a-1": "yes, (laughs) sir", "b-2": ""}


def save(folder, name, text):
    data = text.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("text", "a-1 yes, (laughs) sir\nb-2\n"),
        ("text.gz", "a-1 yes, (laughs) sir\nb-2\n"),
        ("windows.txt", "\ufeff# run 3\r\n a-1\tyes, (laughs) sir \r\n\r\nb-2 "),
        ("sheet.tsv", 'Run 3\t\n"ID"\tText\na-1\t"yes, (laughs) sir"\t\n""\t""\nb-2\t\n'),
        ("ref.TRN", ";; comment\nyes, (laughs) sir (a-1)\n(b-2)\n"),
        ("trn.txt", "yes, (laughs) sir\t(a-1)\n (b-2)\n"),
        ("rows", '{"id":"a-1","text":"yes, (laughs) sir","wer":NaN}\n{"id":"b-2","text":""}'),
    ],
)
def test_every_way_of_saving_gives_the_same_texts(tmp_path, name, text):
    rows = read_references(save(tmp_path, name, text))
    assert {id: row.text.strip() for id, row in rows.items()} == EXPECTED


def test_kaldi_text_may_end_in_brackets(tmp_path):
    rows = read_references(save(tmp_path, "text", "1 yes (laughs)\n2 no (laughs)\n"))
    assert list(rows) == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("text", "1 a\n\n1 b\n", "text:3: the id '1' is also on line 1"),
        ("text", "1 a\n3 b\n", "text:2: the id '3' is not among the references"),
        ("text", "Results\na (1)\nb (2)\n", "text:1: a trn line must end in"),
        ("h.tsv", "1\tanna\ta\n", "h.tsv:1: more than two columns"),
        ("h.csv", "1,a\n", ".csv files cannot be scored"),
        ("h.jsonl", '{"id":1,"text":"a"}\n{"id":2,"te', "h.jsonl:2: .* one JSON object on each"),
        ("h.jsonl", '{"id":1,"text":5}', "h.jsonl:1: Expected `str"),
        ("h.jsonl", '{"id":1,"words":"a"}', "h.jsonl:1: a row needs `text`"),
        pytest.param("text", "1 " + "a" * (MAX_CHARACTERS + 1), "text:1: over", id="long"),
    ],
)
def test_a_fault_is_named_with_file_and_line(tmp_path, name, text, message):
    references = read_references(save(tmp_path, "ref", "1 a\n2 b\n"))
    with pytest.raises(UserError, match=message):
        read_hypotheses(save(tmp_path, name, text), references)


@pytest.mark.parametrize(
    "fields", ['"reference":"said","text":"heard"', '"text":"said","pred_text":"heard"']
)
def test_a_file_with_both_texts_serves_as_either_side(tmp_path, fields):
    path = save(tmp_path, "both.jsonl", f'{{"id":"1",{fields}}}')
    references = read_references(path)
    assert (references["1"].text, read_hypotheses(path, references)) == ("said", {"1": "heard"})


def test_rows_without_ids_are_named_as_in_a_manifest(tmp_path):
    row = '{"audio_filepath":"wav/x.flac","duration":1,"text":"a"}\n'
    path = save(tmp_path, "nemo.json", row + "\n" + row)
    assert list(read_references(path)) == [row.id for row in read_manifest(path)]
