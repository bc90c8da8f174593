"""An exported controller, compiled strictly and driven as its users would."""

import shutil
import subprocess

import numpy as np
import pytest

FLAGS = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1"
MAIN = """
#define OFUSYM_DECLARATIONS
#include "controller.c"
#include <stdio.h>

int main(void) {
    double memory[OFUSYM_MEMORY], row[%d], action[OFUSYM_ACTIONS];
    ofusym_start(memory);
    while (fread(row, sizeof row, 1, stdin)) {
        ofusym_act(memory, row, row + OFUSYM_OBSERVATIONS, action);
        fwrite(action, sizeof action, 1, stdout);
    }
    return 0;
}
"""


def actions_of(folder, rows):
    """What `folder`/controller.c does with these rows in turn: each an observation, then the inputs."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    rows = np.array(rows, dtype=float)
    (folder / "main.c").write_text(MAIN % rows.shape[1])
    built = subprocess.run(["cc", *FLAGS, "main.c", "controller.c", "-lm"], cwd=folder, capture_output=True)
    assert not built.returncode, built.stderr.decode()[:3000]
    done = subprocess.run(
        [folder / "a.out"], input=rows.tobytes(), capture_output=True, check=True, timeout=60
    )
    return np.frombuffer(done.stdout).reshape(len(rows), -1)
