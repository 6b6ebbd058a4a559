"""`tribe experiment`, from a design to its files."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tribe
from tribe.analysis.experiment_files import ExperimentFiles
from tribe.inputs.events.trials import Design

HOSTILE = "=<img src=x onerror=alert(1)>/../up"
EVENTS = "onset,duration,trial_type,stim_file\n6,1,a,0.png\n12,1,b,1.png\n18,1,b,2.png\n24,1,a,3.png\n"


@pytest.fixture
def run(run, monkeypatch, media_weights):
    monkeypatch.setenv("TRIBE_WEIGHTS", str(media_weights))
    for number in range(4):
        Image.new("L", (32, 32), 60 * number).save(f"{number}.png")
    return run


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_a_folder_gives_its_results_and_a_design_that_can_be_run_again(run, files):
    for index, text in enumerate(["The cat sat.", "Sat the.", "A dog ran off.", "Off a dog."]):
        (folder := Path("study", ("NA", "=word lists")[index % 2])).mkdir(parents=True, exist_ok=True)
        (folder / f"{index}.txt").write_text(text)
    options = ["--contrast", "NA - =word lists", "--format", "npz", "--regions", "A5", "--json"]
    result = run("experiment", "study", "-o", "study/out", *options)
    assert result.status == 0, result.err
    assert "text features only" in result.err
    stem = "contrast-na-minus-word-lists"
    names = [f"{stem}{end}" for end in (".npz", "_fdr.npz", "_logq.npz", "_regions.tsv", "_t.npz")]
    names += ["curves.tsv", "design.tsv", "prediction.npz", "report.html"]
    assert [name for name in files() if "/out/" in name] == [f"study/out/{name}" for name in names]
    assert sorted(json.loads(result.out)["outputs"]) == [f"study/out/{name}" for name in names]

    prediction, t_map = (
        tribe.load_prediction(f"study/out/{name}.npz") for name in ("prediction", f"{stem}_t")
    )
    again = tribe.glm(prediction, "study/out/design.tsv", "NA - =word lists")
    np.testing.assert_array_equal(again.maps["t"].data, t_map.data)
    onsets = [int(float(row["onset"])) for row in table("study/out/design.tsv") if row["trial_type"] == "'NA"]
    expected = np.array([prediction.regions("hcp")["L_A5"][onset - 4 : onset + 5] for onset in onsets])
    rows = [
        row for row in table("study/out/curves.tsv") if (row["condition"], row["region"]) == ("NA", "L_A5")
    ]
    assert [int(row["time"]) for row in rows] == list(range(-4, 13))
    for column, values in {
        "predicted_mean": expected.mean(0),
        "sem": expected.std(0, ddof=1) / 2**0.5,
    }.items():
        np.testing.assert_allclose([float(row[column]) for row in rows[:9]], values, atol=1e-6)

    # tribe knows its own files, and takes none for a stimulus.
    for design in ("study", "study/out/design.tsv"):
        result = run("experiment", design, "-o", "study/out", *options)
        assert (result.status, "skipping" in result.err) == (0, False), result.err
        np.testing.assert_array_equal(tribe.load_prediction(f"study/out/{stem}_t.npz").data, t_map.data)


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("2.png", "9.png", [], "row 4: there is no file '9.png'"),
        ("12,1", "12,7", [], "rows 3 and 4 show two pictures at once"),
        ("2.png", "copy.png", [], "row 3: the condition 'b' has one stimulus"),
        ("", "", ["--contrast", "a - c"], "there is no condition 'c'"),
        (
            "12,1,b,1.png\n18,1",
            "12,.1,b,1.png\n12.1,.1",
            [],
            "rows 3 and 4 (at 12 and 12.1 s) cannot be told apart",
        ),
        ("", "", ["--seed", "1"], "a table has its own order"),
        ("", "", ["-o", "x.html"], "name a folder"),
        ("", "", ["--format", "mp4"], "makes no movie"),
        ("", "", ["-o", "mine"], "curves.tsv exists and"),
    ],
)
def test_bad_input_is_refused_before_any_model_loads(run, files, old, new, options, message):
    Path("events.csv").write_text(EVENTS.replace(old, new))
    shutil.copy("1.png", "copy.png")
    Path("mine").mkdir()
    Path("mine/curves.tsv").write_text("condition\ttime\nmy own\t1\n")
    before = files()
    result = run("experiment", "events.csv", "-o", "out", "--weights", "absent/", *options)
    assert (result.status, message in result.err, files()) == (2, True, before), result.err


def test_trials_that_the_modalities_leave_blank_are_pointed_out(run):
    rows = "30,1,a,n/a,dog\n36,1,b,n/a,cat\n"
    Path("events.csv").write_text(EVENTS.replace("stim_file", "stim_file,word") + rows)
    said = {
        modalities: run(
            "experiment", "events.csv", "-o", "out", "--weights", "absent/", "--modalities", modalities
        ).err
        for modalities in ("video", "text", "video,text")
    }
    assert "2 of the 6 trials are blank" in said["video"]
    assert "text features only" not in said["video"]
    assert "4 of the 6 trials are blank" in said["text"]
    assert "blank" not in said["video,text"]


def test_each_contrast_gets_a_safe_name_of_its_own():
    names = [
        HOSTILE,
        "a - b",
        "A - B",
        "a - b_t",
        "a-b",
        "a - b 2",
        "顔 - 家",
        "é" * 300,
        "é" * 301,
        "?",
        "hemi-L",
    ]
    planned = ExperimentFiles.of(Path("out"), Design(()), names, ["func.gii"])
    assert {path.parent for path in planned.paths} == {Path("out")}
    assert len({path.name.casefold() for path in planned.paths}) == 5 * len(names) + 4
    assert max(len(path.name.encode()) for path in planned.paths) < 150
    assert planned.contrasts["顔 - 家"][0].name == "contrast-顔-minus-家.L.func.gii"
