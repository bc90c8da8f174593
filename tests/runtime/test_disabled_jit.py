import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOM = Path(__file__).parents[2] / "models" / "room.ofu"


@pytest.mark.parametrize("name", ["solve", "emit"])
def test_a_command_names_the_setting_in_one_line(command, name):
    done = command(name, ROOM, NUMBA_DISABLE_JIT="1")
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and "unset NUMBA_DISABLE_JIT" in line


def test_python_raises_a_model_error_and_can_still_check():
    script = f"""
import ofusym, pytest
model = ofusym.load({str(ROOM)!r})
with pytest.raises(ofusym.ModelError, match="NUMBA_DISABLE_JIT"):
    ofusym.solve(model)
print(ofusym.check(model).conclusion)
"""
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == "the regret theorem applies\n"
