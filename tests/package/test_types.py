"""Types reach a user, who has neither this project's settings nor its stubs."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import linreg_fn
import linreg_fn.plot
import linreg_fn.sklearn

PROGRAM = Path(__file__).with_name("user_program.py").read_text()
WRONG = {at for at, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
# A class shows as its constructor, so the fields of every result are covered too.
PUBLIC = [
    *(f"lr.{name}" for name in linreg_fn.__all__ if name not in ("RankWarning", "Status")),
    *(f"plot.{name}" for name in linreg_fn.plot.__all__),
    *(f"LinearRegression{member}" for member in ("", ".fit", ".predict", ".score")),
]


def mypy(folder):
    output = run(folder, "mypy", "--strict", "--config-file=", "--output=json")
    reports = [json.loads(line) for line in output.splitlines()]
    return [(report["line"], report["severity"], report["message"]) for report in reports]


def pyright(folder):
    output = run(folder, "pyright", "--outputjson", "--pythonpath", sys.executable)
    return [
        (report["range"]["start"]["line"] + 1, report["severity"], report["message"])
        for report in json.loads(output)["generalDiagnostics"]
    ]


def run(folder, *command):
    command = [sys.executable, "-m", *command, "program.py"]
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert result.stdout, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_right_calls_pass_wrong_ones_are_caught_and_no_signature_has_any(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM + "".join(f"reveal_type({n})\n" for n in PUBLIC))
    reports = checker(tmp_path)

    errors = {line: message for line, severity, message in reports if severity == "error"}
    assert set(errors) == WRONG, errors
    revealed = [message for line, _, message in reports if line > len(PROGRAM.splitlines())]
    assert len(revealed) == len(PUBLIC)
    # That is how NumPy spells a shape of any length.
    revealed = [message.replace("tuple[Any, ...]", "Shape") for message in revealed]
    assert [message for message in revealed if re.search(r"\b(Any|Unknown)\b", message)] == []
