import subprocess
import sys
from pathlib import Path

import pytest

from lastbit import _core
from lastbit._binding import bind_named

pytest_plugins = ["pytester"]


@pytest.fixture
def command(tmp_path):
    """Runs one of the package's programs in an empty folder."""

    def run(program, *arguments):
        path = Path(sys.executable).with_name(program)
        return subprocess.run([path, *arguments], cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def quick_command(tmp_path, monkeypatch, capfd):
    """As `command`, but in this process, which saves most of a second."""
    monkeypatch.chdir(tmp_path)

    def load(name):
        return bind_named(name, isolate=False) if ":" in name else None

    def run(program, *arguments):
        status = _core.run_command(program.partition("-repro-")[2], arguments, [], load)
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return run
