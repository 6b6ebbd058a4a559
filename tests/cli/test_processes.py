"""What only a process of its own can show: imports, signals, a full disk, a terminal, an installed wheel."""

import os
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
import pytest

TRIBE = [sys.executable, "-m", "tribe"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
pytestmark = pytest.mark.usefixtures("run")


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def save_rows(count):
    np.save("rows.npy", np.random.default_rng(0).standard_normal((count, 20484), dtype=np.float32))


@pytest.mark.parametrize(
    ("arguments", "unloaded"),
    [
        (["--help"], {"numpy", "torch", "transformers"}),
        (["export", "rows.npy", "-o", "b.nii.gz"], {"torch", "triton", "av", "PIL"}),
        (["export", "rows.npy", "-o", "b.mp4", "-o", "b.html"], {"torch", "triton"}),
    ],
)
def test_light_commands_import_nothing_heavy(arguments, unloaded):
    save_rows(1)
    result = python(f"import sys, tribe.cli; assert tribe.cli.main({arguments}) == 0; print(*sys.modules)")
    assert result.returncode == 0
    assert not unloaded & set(result.stdout.split())


def test_everything_but_the_kernels_works_without_triton():
    code = "import sys; sys.modules['triton'] = None; import tribe.cli; sys.exit(tribe.cli.main({}))"
    assert python(code.format(["predict", "clip.npz", "-o", "b.npy"])).returncode == 0
    result = python(code.format(["predict", "clip.npz", "-o", "b.npy", "--backend", "triton"]))
    assert (result.returncode, "not installed" in result.stderr) == (2, True)


@posix
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM"])
def test_an_interrupted_write_leaves_nothing(files, stop):
    save_rows(1000)
    process = subprocess.Popen(
        [*TRIBE, "export", "rows.npy", "-o", "b.nii.gz"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit it ignored
    )
    writing = False
    while not writing and process.poll() is None:
        time.sleep(0.01)
        with suppress(FileNotFoundError):
            writing = any(part.stat().st_size > 1e6 for part in Path().glob(".*.part"))
    process.send_signal(getattr(signal, stop))
    assert b"Traceback" not in process.communicate()[1]
    assert (process.returncode, files()) == (130, ["clip.npz", "rows.npy"])


@posix
@pytest.mark.parametrize("name", ["b.nii.gz", "b.npy", "b.npz"])
def test_a_disk_that_stops_taking_bytes_leaves_nothing(files, name):
    save_rows(20)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
    result = python(
        f"{limit}; import tribe.cli; exit(tribe.cli.main(['export', 'rows.npy', '-o', '{name}']))"
    )
    assert (result.returncode, files()) == (2, ["clip.npz", "rows.npy"])
    assert result.stderr == f"error: {name} cannot be written: File too large; choose another place\n"


@posix
def test_a_terminal_gets_a_progress_bar():
    save_rows(30)
    reader, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    process = subprocess.Popen(
        [*TRIBE, "export", "rows.npy", "-o", "b.nii.gz"], stderr=terminal, env=environment
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(reader, 4096):
            shown += chunk
    os.close(reader)
    assert process.wait() == 0
    assert all(part in shown.decode() for part in ("Writing b.nii.gz", "━", "100%"))


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    checkout = Path(__file__).parents[2]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=checkout, check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    assert {path.name for path in Path("site").glob("*") if "." not in path.name} == {
        "tribe",
        "tribe_kernels",
        "tribe_weights",
    }
    arguments = ["predict", "clip.npz", "-o", "b.nii.gz", "-o", "b.html"]
    code = f"import tribe.cli as c; print(c.__file__); exit(c.main({arguments}))"
    result = python(code, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert (result.returncode, result.stdout.strip()) == (0, str(tmp_path / "site/tribe/cli/__init__.py"))
    assert nibabel.load("b.nii.gz").shape == (91, 109, 91, 3)


def test_garbage_is_collected_as_usual_after_start_up():
    script = """
import gc, threading, tribe.cli
def main():
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    return gc.get_threshold() != usual
usual, tribe.cli.main, tribe.cli._START_UP_SECONDS = gc.get_threshold(), main, 0
raise SystemExit(tribe.cli.run_program())
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
