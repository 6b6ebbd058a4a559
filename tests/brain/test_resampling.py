"""Resampling, against Workbench.

Workbench is given the spheres and areas that tribe ships, so these tests check the method, not that data.
"""

import shutil
import subprocess

import nibabel
import numpy as np
import pytest
from nibabel.gifti import GiftiDataArray, GiftiImage

from tribe.brain.meshes import FS_LR, FSAVERAGE5, FSAVERAGE6, FSAVERAGE7, registered_sphere
from tribe.brain.resampling import average_from_fs_lr, cortex_of, interpolate
from tribe.brain.surface import fsaverage5

RANDOM = np.random.default_rng(0)


def average(values, side):
    out = np.empty((len(values), 10242), np.float32)
    halves = np.array_split(np.arange(32492), 2)
    average_from_fs_lr([(half, values[:, half]) for half in halves], side, out)
    return out


@pytest.fixture
def metric_resample(tmp_path):
    if not shutil.which("wb_command"):
        pytest.skip("needs Connectome Workbench's wb_command")

    def save(name, arrays, intents=("NONE", "NONE")):
        listed = [
            GiftiDataArray(array, f"NIFTI_INTENT_{kind}")
            for array, kind in zip(arrays, intents, strict=False)
        ]
        GiftiImage(darrays=listed).to_filename(tmp_path / name)
        return name

    def resample(values, source, target, side, method):
        old, new = (registered_sphere(mesh, side) for mesh in (source, target))
        spheres = [
            save(f"{name}.surf.gii", [each.points, each.triangles], ["POINTSET", "TRIANGLE"])
            for name, each in (("old", old), ("new", new))
        ]
        areas = ["-area-metrics", save("old.shape.gii", [old.areas]), save("new.shape.gii", [new.areas])]
        command = [
            "wb_command",
            "-metric-resample",
            save("in.func.gii", values),
            *spheres,
            method,
            "out.func.gii",
        ]
        command += ["-current-roi", save("roi.shape.gii", [old.cortex.astype(np.float32)])]
        subprocess.run(command + (areas if "AREA" in method else []), cwd=tmp_path, check=True)
        return np.array(nibabel.load(tmp_path / "out.func.gii").agg_data())

    return resample


def assert_agree(ours, theirs):
    """The values have variance 1. Workbench projects onto triangles at a right angle, and not radially."""
    errors = np.abs(ours - theirs)
    assert np.median(errors) < 2e-4
    assert np.quantile(errors, 0.999) < 3e-3
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.9999


def test_going_up_agrees_with_workbench(metric_resample):
    values, cortex = RANDOM.standard_normal((2, 10242), np.float32), cortex_of(FS_LR, "L")
    expected = metric_resample(values, FSAVERAGE5, FS_LR, "L", "BARYCENTRIC")
    assert_agree(interpolate(values, FS_LR, "L")[:, cortex], expected[:, cortex])


def test_going_down_agrees_with_workbench(metric_resample):
    values = RANDOM.standard_normal((2, 32492), np.float32)
    assert_agree(average(values, "R"), metric_resample(values, FS_LR, FSAVERAGE5, "R", "ADAP_BARY_AREA"))


@pytest.mark.parametrize("mesh", [FSAVERAGE6, FSAVERAGE7, FS_LR])
def test_the_wall_and_missing_values_are_not_mixed_in(mesh):
    values = np.where(fsaverage5().cortex[:10242], 3, 1000).astype(np.float32)[None]
    values[0, ::7], values[0, 1::7] = np.nan, 0
    finer = interpolate(values, mesh, "L", zero_is_missing=True)[0]
    assert set(np.unique(finer.round(4))) == {0, 3}
    assert (finer[cortex_of(mesh, "L")] > 0).mean() > 0.85
    assert not finer[~cortex_of(mesh, "L")].any()


def test_averaging_leaves_out_the_wall_nan_and_constant_vertices():
    values = np.where(cortex_of(FS_LR, "L"), [[1], [2]], [[500], [-500]]).astype(np.float32)
    values[1, ::5], values[:, 1::5] = np.nan, 0
    coarse = average(values, "L")
    is_filled = coarse[0] != 0
    np.testing.assert_allclose(coarse[:, is_filled].T, np.tile([1, 2], (is_filled.sum(), 1)), 1e-5)
    assert is_filled[fsaverage5().cortex[:10242]].mean() > 0.99


def test_a_finer_fsaverage_keeps_fsaverage5s_values_and_fills_its_edges():
    values, cortex = RANDOM.standard_normal((1, 10242), np.float32), fsaverage5().cortex[10242:]
    finer = interpolate(values, FSAVERAGE6, "R")
    assert np.array_equal(finer[:, :10242], values * cortex)
    assert np.array_equal(interpolate(values, FSAVERAGE7, "R")[:, :40962], finer)
    triangles = fsaverage5().triangles_of("R")
    edges = triangles[cortex[triangles].all(axis=1), :2]
    assert np.isin(values[0, edges].mean(axis=1), finer[0, 10242:]).all()
