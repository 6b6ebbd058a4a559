"""GIFTI, CIFTI and tables, as other programs read them."""

import csv
import json
import re
import shutil
import subprocess

import nibabel
import numpy as np
import pytest
from nilearn import surface

from tribe import Prediction, TribeError
from tribe.brain.surface import fsaverage5
from tribe.core.provenance import Provenance
from tribe.inputs.ownership import is_written_by_tribe

DATA = np.random.default_rng(0).standard_normal((3, 29292), dtype=np.float32)
CORTEX = fsaverage5().cortex
PREDICTION = Prediction(DATA[:, :20484], provenance=Provenance(untrained=True, stimulus="<a>&\x01é.mp4"))


@pytest.fixture
def workbench(tmp_path):
    if not (program := shutil.which("wb_command")):
        pytest.skip("needs Connectome Workbench's wb_command")

    def run(*arguments):
        done = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr.strip()) == (0, "")
        return done.stdout

    return run


def test_gifti_opens_in_nilearn_with_its_mesh(tmp_path):
    written = PREDICTION.save(tmp_path / "a.func.gii", tmp_path / "a.surf.gii")
    assert [path.name for path in written] == ["a.L.func.gii", "a.R.func.gii", "a.L.surf.gii", "a.R.surf.gii"]
    for index, side in enumerate(("Left", "Right")):
        hemisphere = PREDICTION.data[:, index * 10242 : (index + 1) * 10242]
        assert np.array_equal(surface.load_surf_data(written[index]), hemisphere.T)
        assert surface.load_surf_mesh(written[2 + index]).faces.max() == 10241
        image = nibabel.load(written[index])
        assert (image.meta["AnatomicalStructurePrimary"], image.darrays[2].meta["TimeStep"]) == (
            f"Cortex{side}",
            "1000",
        )
        assert (image.darrays[0].intent, "UNTRAINED" in image.meta["Description"]) == (2001, True)
        assert json.loads(image.meta["tribe"])["Stimulus"]["Name"] == PREDICTION.provenance.stimulus


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("a.R.func.gii", "a.L.func.gii", "a.R.func.gii"),
        ("sub-1_hemi-L_bold.func.gii", "sub-1_hemi-L_bold.func.gii", "sub-1_hemi-R_bold.func.gii"),
    ],
)
def test_a_side_in_the_name_is_not_added_again(tmp_path, name, left, right):
    assert PREDICTION.save(tmp_path / name) == [tmp_path / left, tmp_path / right]


def test_cifti_holds_the_cortex_without_the_wall(tmp_path):
    assert Prediction(PREDICTION.data, repetition_time=2).save(tmp_path / "a.dtseries.nii") == [
        tmp_path / "a.dtseries.nii"
    ]
    image = nibabel.load(tmp_path / "a.dtseries.nii")
    brain_axis = image.header.get_axis(1)
    assert (image.nifti_header["intent_code"], image.header.get_axis(0).time.tolist()) == (3002, [0, 2, 4])
    vertices = brain_axis.vertex + 10242 * (brain_axis.name == "CIFTI_STRUCTURE_CORTEX_RIGHT")
    assert vertices.tolist() == np.flatnonzero(CORTEX).tolist()
    assert np.array_equal(image.get_fdata(), PREDICTION.data[:, vertices])


def test_workbench_reads_the_same_numbers(tmp_path, workbench):
    kinds = ("func.gii", "surf.gii", "dtseries.nii", "dscalar.nii", "nii.gz")
    PREDICTION.save(*(tmp_path / f"a.{kind}" for kind in kinds))

    def maxima(kind, name):
        return [float(line) for line in workbench(f"-{kind}-stats", name, "-reduce", "MAX").split()]

    assert maxima("metric", "a.R.func.gii") == pytest.approx(PREDICTION.data[:, 10242:].max(axis=1), rel=1e-5)
    for name in ("a.dtseries.nii", "a.dscalar.nii"):
        assert maxima("cifti", name) == pytest.approx(PREDICTION.data[:, CORTEX].max(axis=1), rel=1e-5)
    assert maxima("volume", "a.nii.gz") == pytest.approx(
        PREDICTION.to_nifti().get_fdata().max(axis=(0, 1, 2)), rel=1e-5
    )
    assert re.search(
        r"Structure: +CortexLeft.*Normal Vectors Correct: +true",
        workbench("-file-information", "a.L.surf.gii"),
        re.S,
    )
    surfaces = ("-left-surface", "a.L.surf.gii", "-right-surface", "a.R.surf.gii")
    workbench("-cifti-smoothing", "a.dtseries.nii", "2", "2", "COLUMN", "smooth.dtseries.nii", *surfaces)
    assert maxima("cifti", "smooth.dtseries.nii") < maxima("cifti", "a.dtseries.nii")


def test_workbench_puts_the_subcortex_where_the_nifti_has_it(tmp_path, workbench, subcortical_mask):
    Prediction(DATA).save(tmp_path / "a.dtseries.nii", tmp_path / "a.nii", subcortical_mask=subcortical_mask)
    workbench("-cifti-separate", "a.dtseries.nii", "COLUMN", "-volume-all", "separated.nii")
    separated, written = (
        nibabel.as_closest_canonical(nibabel.load(tmp_path / name)).get_fdata()
        for name in ("separated.nii", "a.nii")
    )
    assert separated.any(axis=-1).sum() == 8808 - 1926
    assert np.array_equal(separated[separated != 0], written[separated != 0])


@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.CSV", ",")])
def test_a_table_gives_the_regions_back_exactly(tmp_path, name, delimiter):
    Prediction(PREDICTION.data, repetition_time=0.1).save(tmp_path / name)
    header, *rows = csv.reader((tmp_path / name).read_text().splitlines(), delimiter=delimiter)
    regions = PREDICTION.regions()
    assert (header, [row[0] for row in rows]) == (["time", *regions], ["0.0", "0.1", "0.2"])
    assert np.array_equal(np.array(rows, np.float32)[:, 1:].T, list(regions.values()))


def test_nan_on_the_wall_is_never_written_and_elsewhere_is_refused(tmp_path):
    paths = [tmp_path / f"a.{kind}" for kind in ("func.gii", "tsv", "dtseries.nii")]
    left, _, table, _ = Prediction(np.where(CORTEX, PREDICTION.data, np.float32("nan"))).save(*paths)
    assert np.isfinite(nibabel.load(left).agg_data()).all()
    assert np.isfinite(np.loadtxt(table, skiprows=1)).all()
    for path in [*paths, tmp_path / "a.png"]:
        with pytest.raises(TribeError, match="holds NaN"):
            Prediction(np.where(CORTEX, np.float32("nan"), PREDICTION.data)).save(path)


def test_every_file_is_recognised_as_written_by_tribe_by_its_content(tmp_path):
    kinds = "nii.gz nii npy npz func.gii surf.gii dtseries.nii dscalar.nii tsv csv png mp4 html"
    written = Prediction(DATA[:1, :20484]).save(*(tmp_path / f"a.{kind}" for kind in kinds.split()))
    assert [path.name for path in written if not is_written_by_tribe(path)] == []
    for path in written:
        path.write_text("time\tword\tduration\n0\tL_V1\t1\n")
    assert [path.name for path in written if is_written_by_tribe(path)] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_is_still_recognised_after_a_spreadsheet(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes('"time";"L_V1";"R_V1"\r\n0;1,5;2\r\n'.encode(encoding))
    assert is_written_by_tribe(tmp_path / "a.csv")
