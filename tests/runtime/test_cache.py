import os
import signal
import subprocess
import sys
import time

import pytest

from ofusym.runtime import pruning

MODULE = """
from ofusym.runtime.jit import compiled
from callee import factor

@compiled
def scaled(x):
    return factor() * x
"""
CALLEE = "from ofusym.runtime.jit import inlined\n\n@inlined\ndef factor():\n    return {}\n"
INTRINSIC = """
from numba import extending, types

@extending.intrinsic
def factor(typing):
    return types.float64(), lambda context, *_: context.get_constant(types.float64, {})
"""
SCRIPT = """
import atexit, gc, sys
gc.disable(), atexit.register(gc.freeze)  # a third of so short a life
from ofusym.runtime import cache
exec(sys.argv[1])
import module
events = []
with cache.on_compile(events.append):
    print(module.scaled(2.0), "compiled" if events else "cached")
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "module.py").write_text(MODULE)
    (tmp_path / "callee.py").write_text(CALLEE.format(3.0))

    def start(setup="", cache="cache"):
        environment = {**os.environ, "OFUSYM_CACHE": str(tmp_path / cache), "PYTHONDONTWRITEBYTECODE": "1"}
        line = [sys.executable, "-c", SCRIPT, setup]
        return subprocess.Popen(line, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)

    return start


def output(process):
    return process.communicate(timeout=100)[0].strip()


def test_the_cache_survives_races_damage_edits_and_upgrades(start, tmp_path):
    assert all(output(racer).startswith("6.0") for racer in [start(), start(), start()])
    assert output(start()) == "6.0 cached"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "callee.py", "module.py"]

    for entry in (tmp_path / "cache" / "compiled").iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert output(start()) == "6.0 compiled"
    assert output(start()) == "6.0 cached"
    assert output(start("cache._TOOLCHAIN = 'newer'")) == "6.0 compiled"

    (tmp_path / "callee.py").write_text(CALLEE.format(4.0))
    assert output(start()) == "8.0 compiled"


@pytest.mark.parametrize("callee", [CALLEE, INTRINSIC], ids=["function", "intrinsic"])
def test_an_upgrade_between_import_and_compile_does_not_file_old_code_as_new(start, tmp_path, callee):
    (tmp_path / "callee.py").write_text(callee.format(3.0))
    upgrade = f"import module, pathlib; pathlib.Path('callee.py').write_text({callee.format(4.0)!r})"
    assert output(start(upgrade)) == "6.0 compiled"
    assert output(start()) == "8.0 compiled"


def test_a_reloaded_module_does_not_get_its_old_code(start):
    setup = f"""
import callee, importlib, module, pathlib
module.scaled(2.0)
pathlib.Path("callee.py").write_text({CALLEE.format(4.0)!r})
importlib.reload(callee), importlib.reload(module)
"""
    assert output(start(setup)) == "8.0 compiled"


@pytest.mark.skipif(os.name != "posix", reason="needs signals and modes")
def test_a_process_killed_while_saving_leaves_nothing_in_the_way(start, tmp_path):
    killed = start("import os, pathlib; pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)")
    assert output(killed) == "" and killed.returncode == -signal.SIGKILL
    assert output(start()) == "6.0 compiled"


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_the_cache_is_private_and_is_not_used_when_it_cannot_be(start, tmp_path):
    output(start())
    folder = tmp_path / "cache" / "compiled"
    assert folder.stat().st_mode & 0o077 == 0
    folder.chmod(0o777)
    assert output(start()) == "6.0 compiled"
    assert output(start(cache="module.py/under-a-file")) == "6.0 compiled"


def test_ctrl_c_in_a_callback_from_llvm_is_not_lost_and_spoils_nothing(start):
    setup = """
import os, signal
from numba.core.codegen import CPUCodeLibrary as Library
hand_over = Library._object_compiled_hook.__func__
def interrupted(cls, module, code):
    if "scaled" in module.name:
        signal.raise_signal(signal.SIGINT)
    hand_over(cls, module, code)
Library._object_compiled_hook = classmethod(interrupted)
sys.excepthook = lambda kind, *_: print(kind.__name__)
"""
    assert output(start(setup)) == "KeyboardInterrupt"
    assert output(start()).startswith("6.0")


def test_pruning_removes_old_and_surplus_entries_and_nothing_else(tmp_path, monkeypatch):
    def entry(name, days):
        (tmp_path / name).write_bytes(b"x" * 100)
        os.utime(tmp_path / name, (time.time() - days * pruning.DAY,) * 2)
        return name

    def left():
        return {path.name for path in tmp_path.iterdir()} - {".pruned"}

    key = "0a" * 16
    kept = {entry(f"run-{key}", 1), entry(f"verdicts-{key}.json", 2), entry("notes.txt", 99)}
    surplus = entry(f"step-{key}", 29)
    entry(f"old-{key}", 31), entry(f".{key}", 31)
    pruning.prune(tmp_path)
    assert left() == kept | {surplus}

    monkeypatch.setattr(pruning, "MOST_BYTES", 250)
    pruning.prune(tmp_path)
    assert surplus in left(), "it looks only once a day"
    entry(".pruned", 2)
    pruning.prune(tmp_path)
    assert left() == kept
