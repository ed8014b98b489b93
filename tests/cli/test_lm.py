import gzip
import subprocess
import sys

import pytest

from asr.cli.main import main
from asr.lm.kneser_ney import estimate


def test_text_as_people_save_it_gives_the_clean_model(tmp_path):
    estimate(["GO ON", "STOP CAFÉ"], tmp_path / "clean.arpa", order=3)
    text = tmp_path / "text.gz"
    text.write_bytes(gzip.compress("\ufeffGO \t ON \r\n\r\nSTOP\u00a0CAFE\u0301".encode()))
    assert main(["lm", str(text), str(tmp_path / "lm.arpa"), "--order", "3"]) == 0
    assert (tmp_path / "lm.arpa").read_bytes() == (tmp_path / "clean.arpa").read_bytes()


@pytest.mark.parametrize(
    ("content", "out", "cause"),
    [
        ("GO ON\n", "text", "name it .arpa"),
        ('{"text": "GO ON"}\n', "lm.arpa", "manifest"),
        ("\n", "lm.arpa", "no words"),
    ],
)
def test_mistakes_get_one_line_and_leave_the_text_alone(content, out, cause, tmp_path, capsys):
    (tmp_path / "text").write_text(content)
    assert main(["lm", str(tmp_path / "text"), str(tmp_path / out)]) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_needs_neither_torch_numba_nor_kenlm(tmp_path):
    (tmp_path / "text").write_text("GO ON\n")
    code = (
        "import sys; sys.modules.update(torch=None, numba=None, kenlm=None);"
        "from asr.cli.main import main; sys.exit(main(sys.argv[1:]))"
    )
    arguments = ["lm", tmp_path / "text", tmp_path / "lm.arpa"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
