import ast
import subprocess
import sys
from pathlib import Path

import pytest

import asr

ORDER = [
    "data",
    "corpora",
    "kernels",
    "model",
    "lm",
    "search",
    "recognize",
    "scoring",
    "train",
    "pipeline",
    "cli",
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", ORDER)
def test_imports_point_up_the_layout(layer):
    below = tuple(f"asr.{name}." for name in ORDER[ORDER.index(layer) + 1 :])
    for path in (Path(asr.__file__).parent / layer).rglob("*.py"):
        assert not [name for name in imported(path) if f"{name}.".startswith(below)], path


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        (
            "import asr.scoring.metrics; from asr.cli.main import parse; parse(['report', 'a'])",
            {"torch"},
        ),
        ("import asr.pipeline.evaluate, asr.scoring.report; asr.load", {"lightning", "hydra"}),
    ],
)
def test_light_commands_leave_heavy_libraries_unloaded(code, heavy):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not heavy & set(loaded.stdout.split())
