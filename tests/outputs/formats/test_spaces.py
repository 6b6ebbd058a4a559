"""GIFTI and CIFTI on other meshes, and surface images for nilearn."""

import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from tribe import Prediction, TribeError
from tribe.batch import bids
from tribe.brain.surface import fsaverage5
from tribe.core.spaces import CORTEX
from tribe.inputs.recordings import read_recording
from tribe.outputs.options import SaveOptions
from tribe.outputs.registry import format_of

SMOOTH = Prediction(np.sin(fsaverage5().coordinates.T / 30))
IS_CORTEX = fsaverage5().cortex


def test_fs_lr_files_have_hcps_layout_and_read_back(tmp_path):
    cifti, left, right = SMOOTH.save(tmp_path / "a.dtseries.nii", tmp_path / "a.func.gii", space="fsLR")
    image = nibabel.load(cifti)
    structures = [
        (len(part), *part.nvertices.values()) for *_, part in image.header.get_axis(1).iter_structures()
    ]
    assert structures == [(29696, 32492), (29716, 32492)]
    for path, (_, columns, part) in zip(
        (left, right), image.header.get_axis(1).iter_structures(), strict=True
    ):
        np.testing.assert_allclose(
            nibabel.load(path).agg_data()[part.vertex].T, image.dataobj[:, columns], atol=1e-6
        )
    for path in (cifti, left):
        errors = np.abs(read_recording(path, CORTEX, None).values - SMOOTH.data)[:, IS_CORTEX]
        assert np.quantile(errors, 0.98) < 0.03


@pytest.mark.parametrize(("name", "space"), [("a.func.gii", "fsaverage"), ("a.dtseries.nii", "fsaverage6")])
def test_a_finer_fsaverage_reads_back_exactly(tmp_path, name, space):
    values = read_recording(SMOOTH.save(tmp_path / name, space=space)[0], CORTEX, None).values
    assert np.array_equal(values, SMOOTH.data * IS_CORTEX)


def test_unscored_vertices_do_not_pull_a_map_towards_zero(tmp_path):
    data = np.float32(0.5) * (np.arange(20484) % 3 > 0)[None]
    scores = replace(Prediction(data), quantity="r", analysis={"ZeroIsMissing": True})
    (path,) = scores.save(tmp_path / "r.dscalar.nii", space="fsLR")
    assert set(np.unique(nibabel.load(path).get_fdata().round(5))) == {0, 0.5}


def test_what_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(TribeError, match=r"a\.surf\.gii: .* use HCP's own surfaces"):
        SMOOTH.save(tmp_path / "a.func.gii", tmp_path / "a.surf.gii", space="fsLR")
    with pytest.raises(TribeError, match="fsaverage5, fsaverage6, fsaverage7"):
        SMOOTH.save(tmp_path / "a.func.gii", space="MNI")
    with pytest.raises(TribeError, match="a surface needs the 20484 vertices"):
        Prediction(np.ones((1, 8808))).to_surface()
    assert not list(tmp_path.iterdir())


def test_only_another_space_enters_a_receipt(tmp_path):
    names = format_of(tmp_path / "a.dtseries.nii").options
    assert SaveOptions.parse(space="fsaverage5").non_default(names) == {}
    assert SaveOptions.parse(space="fs_LR").non_default(names) == {"space": "fsLR"}


def test_the_command_line_names_the_space(run, tmp_path):
    (saved,) = SMOOTH.save(tmp_path / "a.npz")
    result = run(
        "export", saved, "-o", tmp_path / "a.dtseries.nii", "-o", tmp_path / "a.md", "--space", "fsLR"
    )
    assert (result.status, "not fs_LR" in result.err + result.out) == (0, False)
    assert "resampled to fs_LR 32k" in " ".join((tmp_path / "a.md").read_text().split())
    record = json.loads(nibabel.load(tmp_path / "a.dtseries.nii").header.matrix.metadata["tribe"])
    assert record["Density"] == "32,492 vertices in each hemisphere (fsLR)"
    assert "--space is for .func.gii" in run("export", saved, "-o", tmp_path / "a.nii", "--space", "fsLR").err


def test_a_bids_folder_names_the_mesh():
    options = SaveOptions.parse(space="fsLR")
    names = [bids.name_for("average", "a", suffix, options) for suffix in ("func.gii", "dtseries.nii", "npz")]
    assert ["_space-fsLR_den-32k_" in name for name in names] == [True, True, False]


def test_nilearn_masks_a_surface_image():
    from nilearn.maskers import SurfaceMasker

    image = SMOOTH.to_surface()
    assert np.array_equal(SurfaceMasker(standardize=None).fit_transform(image), SMOOTH.data)
    assert np.array_equal(image.mesh.parts["right"].faces, fsaverage5().triangles_of("R"))
    assert not np.shares_memory(image.data.parts["left"], SMOOTH.data)
    assert SMOOTH.to_surface(tr=2).shape == (20484, len(SMOOTH.resample(2).data))
