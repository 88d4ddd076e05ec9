import json
import re
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(__file__).with_name("program.py")
MISTAKES = {number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith("# rejected")}


def output_of(*command):
    return subprocess.run([sys.executable, "-m", *command, PROGRAM], capture_output=True, text=True).stdout


def test_mypy_reports_the_mistakes_and_nothing_else():
    report = output_of("mypy", "--strict")
    assert set(map(int, re.findall(r"program\.py:(\d+): error", report))) == MISTAKES, report


def test_pyright_reports_the_mistakes_and_nothing_else():
    found = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))["generalDiagnostics"]
    errors = {each["range"]["start"]["line"] + 1: each["message"] for each in found if each["severity"] == "error"}
    assert set(errors) == MISTAKES, {line: message for line, message in errors.items() if line not in MISTAKES}
