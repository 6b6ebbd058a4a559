"""Resuming a folder whose own records are damaged, in another locale, or on another kind of disk."""

import errno
import json
import ntpath
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest

import tribe
from checkpoints import random_features
from tribe.batch import names
from tribe.core import text
from tribe.core.marks import npy_record_path, receipt_path

RUN = ("predict", "in", "-o", "out", "--format", "npy")
DEEP = "[" * 100_000 + "]" * 100_000


@pytest.fixture(autouse=True)
def _inputs(run):
    Path("in").mkdir()
    for seed, name in enumerate("ab"):
        np.savez(f"in/{name}.npz", **random_features(3, seed=seed))


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: b"\n",
        lambda content: content[:3],
        lambda content: content[:70],
        lambda content: content[:100],
        lambda content: content[:20] + bytes(len(content) - 20),
        lambda content: bytes(4096),
    ],
)
def test_an_empty_or_cut_manifest_is_written_again(run, damage):
    run(*RUN)
    whole = (manifest := Path("out/manifest.tsv")).read_bytes()
    manifest.write_bytes(damage(whole))
    result = run(*RUN)
    assert (result.status, "2 up to date" in result.err, manifest.read_bytes()) == (0, True, whole)


@pytest.mark.parametrize(
    "content",
    [b"stimulus\n", b"stimulus\tstatus\na.mp4\trated\n", bytes(300) + b"data", b"\n" * 300 + b"data"],
)
def test_a_users_own_manifest_is_kept_even_in_a_runs_folder(run, content):
    run(*RUN)
    Path("out/manifest.tsv").write_bytes(content)
    result = run(*RUN)
    assert (result.status, "--force" in result.err, Path("out/manifest.tsv").read_bytes()) == (
        2,
        True,
        content,
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda receipt: DEEP,
        lambda receipt: '{"a":' * 100_000 + "1" + "}" * 100_000,
        lambda receipt: DEEP[:-1] + ',{"version": 1}]',
        lambda receipt: receipt.replace('"rows"', f'"more": {"[" * 600}{"]" * 600}, "rows"'),
        lambda receipt: json.dumps(json.loads(receipt) | {"summary": []}),
        lambda receipt: receipt.replace('"warnings": []', '"warnings": [[1]]'),
    ],
)
def test_an_output_whose_receipt_is_deeply_nested_or_malformed_is_redone(run, damage):
    run(*RUN)
    receipt = receipt_path(Path("out"), "a.npy")
    receipt.write_text(damage(receipt.read_text()))
    result = run(*RUN)
    assert (result.status, "1 done" in result.err, "1 up to date" in result.err) == (0, True, True)
    assert "2 up to date" in run(*RUN).err


def test_deep_json_in_a_sidecar_or_a_record_is_redone_too(run):
    command = (*RUN, "--format", "nii,npz", "--resolution", "10")
    run(*command)
    sidecar, values = Path("out/a.json").read_text(), np.load("out/b.npz")["preds"]
    Path("out/a.json").write_text(DEEP)
    np.savez("out/b.npz", preds=values, tribe=DEEP)
    npy_record_path(Path("out/a.npy")).write_text(DEEP)
    assert (run(*command).status, Path("out/a.json").read_text()) == (0, sidecar)
    assert tribe.load_prediction("out/b.npz").provenance.stimulus == "b.npz"
    assert tribe.load_prediction("out/a.npy").provenance.stimulus == "a.npz"


def test_a_dry_run_works_on_a_folder_that_cannot_be_written(run, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    run(*RUN)
    np.savez("in/c.npz", **random_features(3))
    monkeypatch.setattr(Path, "write_bytes", refuse)  # permissions would not stop root
    monkeypatch.setattr(Path, "touch", refuse)
    result = run(*RUN, "--dry-run")
    assert (result.status, result.out) == (0, "in/c.npz (1.5 s) -> out/c.npy\n")
    result = run(*RUN)
    assert (result.status, "Read-only file system" in result.err) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, file names do not follow the locale")
def test_the_c_locale_writes_and_resumes_what_a_utf8_locale_does(run, cortical_weights):
    def stored(folder):
        files = (path for path in Path(folder).rglob("*") if path.suffix in (".json", ".tsv"))
        return {  # a receipt also holds the times of its files
            path.relative_to(folder): path.read_bytes()
            if len(path.parent.name) > 1
            else (receipt := json.loads(path.read_bytes())) | {"files": list(receipt["files"])}
            for path in files
        }

    Path("in/a.npz").rename("in/café.npz"), Path("in/b.npz").rename("in/映画.npz")
    Path("in/abîmé.npz").write_text("PK")
    options = ["predict", "in", "--format", "nii,npy", "--resolution", "10", "--json"]
    options += ["--weights", shutil.copytree(cortical_weights, "modèle")]
    expected = json.loads(run(*options, "-o", "utf8").out)["results"]
    run(*options, "--bids", "-o", "utf8-bids")
    commands = [["-o", "utf8"], ["-o", "ascii"], ["--bids", "-o", "ascii-bids"]]
    code = f"import sys\nfrom tribe.cli import main\nfor more in {commands}: main(sys.argv[1:] + more)"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    result = subprocess.run(
        [sys.executable, "-c", code, *options], env=os.environ | locale, capture_output=True, text=True
    )
    assert result.stderr.splitlines()[0] == "1 stimulus to predict; 2 up to date"
    assert json.JSONDecoder().raw_decode(result.stdout)[0]["results"] == expected
    assert (stored("ascii"), stored("ascii-bids")) == (stored("utf8"), stored("utf8-bids"))
    assert "\ncafé.npz\tdone\t" in Path("ascii/manifest.tsv").read_text("utf-8")
    assert json.loads(Path("ascii/café.json").read_text())["Stimulus"]["Name"] == "café.npz"
    assert "2 up to date" in run(*options, "-o", "ascii").err


def test_names_are_stored_alike_in_a_latin_1_locale(monkeypatch):
    monkeypatch.setattr(os, "fsencode", lambda name: os.fspath(name).encode("latin-1"))
    monkeypatch.setattr(os, "fsdecode", lambda name: name.decode("latin-1"))
    assert (text.name_as_text("cafÃ©"), text.text_as_name("café")) == ("café", "cafÃ©")
    assert names.without_folders("/in/cafÃ©.wav: silent", [Path("/in/cafÃ©.wav")]) == "café.wav: silent"


def test_names_that_a_mac_takes_for_one_file_get_outputs_of_their_own(run):
    Path("in/a.npz").rename("in/É.npz")
    if (decomposed := Path("in/e\u0301.npz")).exists():
        pytest.skip("this disk cannot hold both")
    Path("in/b.npz").rename(decomposed)
    assert run(*RUN).status == 0
    assert len({unicodedata.normalize("NFD", path.name).lower() for path in Path("out").glob("*.npy")}) == 2


def test_windows_paths_are_cut_from_stored_messages(monkeypatch):
    class WindowsPath(PureWindowsPath):
        def absolute(self):
            return self

    monkeypatch.setattr(names, "os", ntpath)
    message = r"C:\Users\Ada B\in\a.mp4: D:\models\whisper\config.json is missing"
    cut = names.without_folders(message, [WindowsPath(r"C:\Users\Ada B\in\a.mp4")])
    assert cut == "a.mp4: config.json is missing"


def test_a_methods_paragraph_is_written_again_when_its_companions_change(run):
    def mentions_volumes(*formats):
        assert run("predict", "in", "-o", "out", *(f"--format={name}" for name in formats)).status == 0
        return "MNI152" in Path("out/a.md").read_text(encoding="utf-8")

    assert not mentions_volumes("md")
    assert mentions_volumes("md", "nii")
    Path("out/a.md").unlink()
    assert mentions_volumes("md", "nii")
