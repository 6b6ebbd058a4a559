import shutil

import nibabel
import numpy as np
import pytest

import tribe
from tribe import Prediction, TribeError
from tribe.brain.subcortex import FILE_NAME
from tribe.core.provenance import Provenance

NUMBERED = Prediction(np.arange(1, 8809, dtype=np.float32)[None])


def value_at(image, point):
    index = np.rint(np.linalg.inv(image.affine) @ (*point, 1)).astype(int)[:3]
    return image.dataobj[(*index, 0)]


def test_voxels_land_in_the_order_of_training(subcortical_mask):
    image = NUMBERED.to_nifti(subcortical_mask=subcortical_mask)
    assert (value_at(image, (-34, -32, -10)), value_at(image, (36, -16, -16))) == (1, 8808)
    upright = nibabel.as_closest_canonical(image).get_fdata()[..., 0]
    assert upright[upright > 0].tolist() == list(range(1, 8809))


def test_regions_are_those_of_the_atlas_without_ventricles(subcortical_mask):
    labels = nibabel.load(subcortical_mask).get_fdata()
    volume = NUMBERED.to_nifti(subcortical_mask=subcortical_mask).get_fdata()[..., 0]
    regions = NUMBERED.regions(subcortical_mask=subcortical_mask)
    assert len(regions) == 14
    for name, value in {"L_thalamus": 4, "L_hippocampus": 9, "R_amygdala": 20, "R_accumbens": 21}.items():
        assert regions[name][0] == pytest.approx(volume[labels == value].mean())
    x = nibabel.affines.apply_affine(nibabel.load(subcortical_mask).affine, np.argwhere(labels == 4))[:, 0]
    assert x.mean() < -5


def test_a_finer_grid_gives_each_voxel_eight(subcortical_mask):
    volume = NUMBERED.to_nifti(resolution=1, subcortical_mask=subcortical_mask).get_fdata()
    assert set(np.bincount(volume.astype(int).ravel())[1:]) == {8}


def test_merged_the_subcortex_wins(subcortical_mask, tmp_path):
    cortex = Prediction(np.full((1, 20484), -1, np.float32), provenance=Provenance("a", untrained=False))
    merged = Prediction(NUMBERED.data, provenance=Provenance("b", untrained=True)).merge(cortex)
    assert (merged.provenance.weights, merged.provenance.untrained) == ("a + b", True)
    merged.save(tmp_path / "m.npz")
    merged = tribe.load_prediction(tmp_path / "m.npz")
    whole, subcortical, cortical = (
        prediction.to_nifti(subcortical_mask=subcortical_mask).get_fdata()
        for prediction in (merged, NUMBERED, cortex)
    )
    assert ((subcortical != 0) & (cortical != 0)).any()
    assert np.array_equal(whole, np.where(subcortical != 0, subcortical, cortical))
    assert len(merged.regions(subcortical_mask=subcortical_mask)) == 374


@pytest.mark.parametrize(
    ("other", "message"),
    [(np.ones((1, 8808)), "a cortical and a subcortical"), (np.ones((2, 20484)), "2 time points")],
)
def test_what_does_not_merge(other, message):
    with pytest.raises(TribeError, match=message):
        NUMBERED.merge(Prediction(other))


@pytest.mark.parametrize(("variable", "below"), [("FSLDIR", ""), ("NILEARN_DATA", "fsl")])
def test_an_installed_mask_is_found(subcortical_mask, tmp_path, monkeypatch, variable, below):
    with pytest.raises(TribeError, match="--subcortical-mask"):
        NUMBERED.regions()
    (folder := tmp_path / below / "data/atlases/HarvardOxford").mkdir(parents=True)
    shutil.copyfile(subcortical_mask, folder / FILE_NAME)
    monkeypatch.setenv(variable, str(tmp_path))
    assert len(NUMBERED.regions()) == 14


def test_a_wrong_count_or_position_is_an_error(subcortical_mask, tmp_path):
    image = nibabel.load(subcortical_mask)
    labels = np.asarray(image.dataobj).copy()
    labels[tuple(np.argwhere(labels == 4)[0])] = 0
    nibabel.save(nibabel.Nifti1Image(labels, image.affine), tmp_path / "short.nii")
    with pytest.raises(TribeError, match="8,807 subcortical voxels"):
        NUMBERED.regions(subcortical_mask=tmp_path / "short.nii")
    labels[0, 0, 0] = 4
    nibabel.save(nibabel.Nifti1Image(labels, image.affine), tmp_path / "moved.nii")
    with pytest.raises(TribeError, match="its voxels are not those"):
        NUMBERED.regions(subcortical_mask=tmp_path / "moved.nii")


@pytest.mark.parametrize("name", ["a.png", "a.func.gii", "a.html"])
def test_surface_formats_refuse_it(tmp_path, name):
    with pytest.raises(TribeError, match="the prediction is subcortical"):
        NUMBERED.save(tmp_path / name)
