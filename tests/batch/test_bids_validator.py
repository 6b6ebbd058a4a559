"""`--bids` folders pass the real validator, which brings its own schema and needs no network."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tribe.batch import bids

COMMAND = ("predict", "clip.npz", "-o", "out", "--bids", "--resolution", 10, "--format")
FORMATS = "nii.gz,func.gii,dtseries.nii,tsv"


def validator_errors():
    """Return the code of each kind of error in `out`, with the key that it concerns."""
    pytest.importorskip("bids_validator_deno")
    result = subprocess.run(
        [sys.executable, "-c", "from bids_validator_deno import cli; cli()", "out", "--format", "json"],
        capture_output=True,
        env=os.environ | {"DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(Path("deno").absolute())},
    )
    issues = json.loads(result.stdout)["issues"]["issues"]
    errors = {(issue["code"], issue.get("subCode")) for issue in issues if issue["severity"] == "error"}
    assert bool(result.returncode) == bool(errors)
    return errors


def file_times():
    return {path: path.stat().st_mtime_ns for path in Path("out").glob("sub-*/func/*")}


def test_a_folder_with_volumes_masks_surfaces_and_tables_is_valid(run):
    assert run(*COMMAND, f"{FORMATS},npy,npz,csv,surf.gii,dscalar.nii", "--ablate", "--tr", 1.49).status == 0
    assert validator_errors() == set()
    surfaces = list(Path("out").glob("sub-*/func/*_den-10k_desc-tribev2_bold.json"))
    assert ["10,242" in json.loads(path.read_text())["Density"] for path in surfaces] == [True] * 3

    next(Path("out").glob("sub-*/func/*_mask.json")).unlink()
    assert validator_errors() == {("SIDECAR_KEY_REQUIRED", "Resolution")}


def test_a_folder_of_the_first_release_is_repaired_without_predicting_again(run, monkeypatch):
    extra_writers = bids.extra_writers
    with monkeypatch.context() as old:
        old.setattr(bids.sidecar, "mesh_keys", lambda mesh: {})
        old.setattr(bids, "_IGNORED", ("manifest*.tsv",))
        old.setattr(
            bids,
            "extra_writers",
            lambda *args: {
                path: w for path, w in extra_writers(*args).items() if "mask.json" not in path.name
            },
        )
        run(*COMMAND, FORMATS)
    assert {("SIDECAR_KEY_REQUIRED", key) for key in ("Density", "Resolution")} < validator_errors()
    Path("out/.bidsignore").write_text("# Zoë's\r\nnotes.txt\r\nmanifest*.tsv", encoding="utf-16")
    Path("out/notes.txt").write_text("mine")
    before = file_times()

    assert run(*COMMAND, FORMATS).status == 0
    assert validator_errors() == set()
    assert before.items() < file_times().items()
    lines = Path("out/.bidsignore").read_text(encoding="utf-8").splitlines()
    assert (lines[:3], len(lines)) == (["# Zoë's", "notes.txt", "manifest*.tsv"], len(set(lines)))
    layout = pytest.importorskip("bids").BIDSLayout("out", validate=False, is_derivative=True)
    assert "10,242" in layout.get(hemi="R", extension=".func.gii")[0].get_metadata()["Density"]


def test_a_cut_sidecar_and_an_empty_description_are_written_again(run):
    command = ["predict", "clip.npz", "-o", "out", "--bids", "--format", "func.gii"]
    run(*command)
    files = [Path("out/dataset_description.json"), next(Path("out").rglob("*hemi-L*.json"))]
    intact = [file.read_bytes() for file in files]
    files[0].write_bytes(b"")
    files[1].write_bytes(intact[1][:50])
    assert (run(*command).status, [file.read_bytes() for file in files]) == (0, intact)
