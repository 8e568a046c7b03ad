"""Common command-line errors. Each error message must say how to fix the problem."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pidlr.runtime.files import REPOSITORY_ROOT


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("run --config seed=1 results/table2.csv", "put it before --config"),
        ("run --configfile empty.yaml results/table2.csv", "put it before --config"),
        ("run --config llm.lora.rank=2", "'llm={lora: {rank: 2}}'"),
        ("run --configfile tabs.yaml", 'tabs.yaml", line 2'),
        ("run table2.csv", "Did you mean results/table2.csv?"),
        ("run --config models=ease,sasrec", "models: write a list, as [a, b]"),
        ("run --config 'models=[SASRec]'", "Did you mean sasrec?"),
        ("run --config 'llm={epoch: 2}'", "llm.epoch: unknown key. Did you mean epochs?"),
        ("run --config 'llm={epochs:2}'", "Put a space after the colon"),
        (
            f"run --configfile {shlex.quote(str(REPOSITORY_ROOT))}/config/cpu.yaml",
            "paper.yaml first",
        ),
        ("init shop --interactions events.xlsx", "cannot be read as a workbook"),
        ("recommend --history Alien", "Run `pidlr run results/recommender` in the project's"),
    ],
)
def test_usage_error_exits_with_advice_and_no_traceback(tmp_path, command, advice):
    for name, text in {
        "tabs.yaml": "llm:\n\tepochs: 2",
        "empty.yaml": "",
        "events.xlsx": "",
    }.items():
        (tmp_path / name).write_text(text)
    arguments = [Path(sys.executable).with_name("pidlr"), *shlex.split(command)]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert advice in result.stderr
    assert "Traceback" not in result.stderr
