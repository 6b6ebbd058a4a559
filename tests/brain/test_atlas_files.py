"""Users' own atlases, as NIfTI, GIFTI and CIFTI."""

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.cifti2.cifti2_axes import BrainModelAxis, LabelAxis
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiLabel, GiftiLabelTable, GiftiMetaData

from tribe import TribeError, TribeWarning
from tribe.brain.atlas import load_builtin_atlas
from tribe.brain.atlas_files.label_lists import read_label_list
from tribe.brain.atlas_files.opening import open_atlas
from tribe.brain.surface import fsaverage5
from tribe.brain.volume import mni152, standard_projection
from tribe.core.spaces import WHOLE_BRAIN
from tribe.outputs.options import SaveOptions

GRID = mni152(4)
X, Y, Z = (axis.reshape(GRID.shape, order="F") for axis in GRID.centres(np.arange(GRID.n_voxels)).T)
ENDS = np.select([Y > 20, Y < -70], [3, 7])  # the front and the back of the brain
LABELS = np.arange(10242) % 3


def write_volume(path, values=ENDS, dtype=np.int16, affine=GRID.affine):
    nibabel.save(nibabel.Nifti1Image(np.asarray(values), affine, dtype=dtype), path)
    return path


def write_gifti(path, values, names, structure=None, n_maps=1):
    table = GiftiLabelTable()
    for key, name in names.items():
        table.labels.append(GiftiLabel(key, 0, 0, 0, 1))
        table.labels[-1].label = name
    meta = GiftiMetaData({"AnatomicalStructurePrimary": structure} if structure else {})
    arrays = [GiftiDataArray(values, "NIFTI_INTENT_LABEL") for _ in range(n_maps)]
    nibabel.save(GiftiImage(darrays=arrays, labeltable=table, meta=meta), path)
    return path


def write_cifti(path, n_vertices):
    """Write labels for some of the vertices, with the right side first."""
    vertices = np.r_[3:100, 10240:10250]
    right, left = (BrainModelAxis.from_surface(vertices, n_vertices, f"Cortex{s}") for s in ("Right", "Left"))
    names = {0: "???", 1: "R_V1_ROI", 181: "L_V1_ROI"}
    table = LabelAxis(["areas"], [{key: (name, (0, 0, 0, 1)) for key, name in names.items()}])
    values = np.r_[vertices % 2, 181 * (vertices % 3 == 0)].astype(np.float32)
    nibabel.save(nibabel.Cifti2Image(values[None], (table, right + left)), path)
    return path


def vertices_of(atlas):
    return {region.name: region.vertices.tolist() for region in open_atlas(atlas).entries}


def test_a_volume_gives_each_vertex_the_label_at_its_position(tmp_path):
    atlas = open_atlas(write_volume(tmp_path / "ends.nii.gz"))
    assert (atlas.name, atlas.regions) == ("ends", ("L_3", "L_7", "R_3", "R_7"))
    assert [region.numbers for region in atlas.entries] == [(3,), (7,), (3,), (7,)]
    surface = fsaverage5()
    is_front = surface.cortex & (surface.coordinates[:, 1] > 20)  # voxels meet at y = 20
    assert atlas.entries[2].vertices.tolist() == [v for v in np.flatnonzero(is_front) if v >= 10242]


@pytest.mark.parametrize("how", ["float", "nan", "scaled", "one frame", "flipped"])
def test_a_volume_gives_the_same_regions_however_it_is_stored(tmp_path, how):
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = GRID.shape[0] - 1
    arguments = {
        "float": (ENDS.astype(np.float32), np.float32),
        "nan": (np.where(ENDS, ENDS, np.nan), np.float64),
        "scaled": (ENDS.astype(np.float64), np.uint8),
        "one frame": (ENDS[..., None],),
        "flipped": (ENDS[::-1], np.int16, GRID.affine @ flip),
    }[how]
    expected = vertices_of(write_volume(tmp_path / "clean.nii"))
    assert vertices_of(write_volume(tmp_path / "other.nii", *arguments)) == expected


@pytest.mark.parametrize("has_holes", [False, True])
def test_an_atlas_survives_a_trip_through_a_volume(tmp_path, record_property, has_holes):
    desikan, projection = load_builtin_atlas("desikan"), standard_projection()
    volume = np.zeros(projection.grid.n_voxels, np.int16)
    weights = projection.weights.tocoo()
    order = np.argsort(weights.data)  # so that the nearest vertex is written last
    volume[projection.voxels[weights.row[order]]] = desikan.labels[weights.col[order]] + 1
    volume = volume.reshape(projection.grid.shape, order="F")
    if has_holes:  # a third of the vertices then lie in an empty voxel, as with a thin ribbon
        volume[::3] = 0
    atlas = open_atlas(write_volume(tmp_path / "x.nii", volume, affine=projection.grid.affine))
    assert [region.numbers for region in atlas.entries] == [(number,) for number in range(1, 69)]
    record_property("agreement", agreement := (atlas.labels == desikan.labels)[fsaverage5().cortex].mean())
    assert agreement > 0.95


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tpl-MNI_atlas-x_dseg.tsv", "index\tname\tcolor\n3\tfront part\t#fff\n7\tback\t#000\n"),
        ("tpl-MNI_atlas-x_res-4_dseg.csv", '\ufeffName;Index\r\n"front part";3\r\nback;7.0\r\n;\r\n'),
        ("tpl-MNI_atlas-x_res-4_dseg.txt", "# LUT\n0 Unknown 0 0 0 0\n3  front part 1 2 3 0\n7 back 4 5 6 0"),
        ("tpl-MNI_atlas-x_res-4_dseg.csv", 'sep=,\ncolor,id,label\n#fff,3,"front\npart"\n#000,7,back\n'),
        ("tpl-MNI_atlas-x_res-4_dseg.nii.txt", "3 front part 2001\n7 back 2002\n"),
        ("tpl-MNI_atlas-x_res-4_dseg.tsv", "3\tfront part\t1\t2\t3\t0\n7\tback\t4\t5\t6\t0\n"),
        ("tpl-MNI_atlas-x_res-4_dseg_labels.txt", "a\nb\nfront part\nd\ne\nf\nback\n"),
        ("tpl-MNI_atlas-x_res-4_dseg_labels.txt", "Background\na\nb\nfront part\nd\ne\nf\nback\n"),
    ],
)
def test_a_list_beside_a_volume_names_its_labels(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "tpl-MNI_atlas-y_dseg.tsv").write_text("index\tname\n3\tof another atlas\n")
    options = SaveOptions.parse(atlas=write_volume(tmp_path / "tpl-MNI_atlas-x_res-4_dseg.nii"))
    assert options.atlas.regions == ("L_front part", "L_back", "R_front part", "R_back")
    assert tmp_path / name in options.inputs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("front\nback\n", "2 unnumbered lines, and the volume's labels go up to 7"),
        ("1 a\n2 b\n", "names none of the volume's labels"),
        ("0 a\n3 b\n6 c\n", "seems to count from 0"),
        ("3 a\n3 b\n7 c\n", "gives label 3 two names"),
        ("index,name\n3,a\nx,b\n", "the row of 'b' has 'x' as its label number"),
        ("\n", "it is empty"),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, text, message):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(TribeError, match=rf"names\.txt: .*{message}"):
        open_atlas([tmp_path / "names.txt", write_volume(tmp_path / "x.nii")])


@pytest.fixture(scope="module")
def list_path(tmp_path_factory):
    return tmp_path_factory.mktemp("lists") / "names.txt"


@pytest.mark.filterwarnings("ignore::tribe.TribeWarning")
@given(st.lists(st.sampled_from(["index", "name", "1", "2", "a", *' \t,;"\n\n\r#\0.é']), max_size=14))
def test_any_list_is_read_or_refused(list_path, pieces):
    list_path.write_bytes("".join(pieces).encode())
    try:
        outcome = read_label_list(list_path, [1, 2]).keys() & {1, 2}
    except TribeError as error:
        outcome = str(error).startswith(f"{list_path}: ")
    assert outcome


@pytest.mark.parametrize(
    "names", [("Back_L", "Back_R"), ("Left Back", "Right Back"), ("ctx-lh-Back", "ctx-rh-Back")]
)
def test_labels_that_name_their_side_can_be_pooled(tmp_path, names):
    (tmp_path / "x.tsv").write_text("index\tname\n1\t{}\n2\t{}\n".format(*names))
    atlas = open_atlas(write_volume(tmp_path / "x.nii", (Y < -70) * (1 + (X > 4))))
    assert (atlas.regions, atlas.pooled().regions) == (("L_Back", "R_Back"), ("Back",))


def test_a_few_regions_do_not_grow(tmp_path):
    grid, surface = mni152(2), fsaverage5()
    is_front = grid.centres(np.arange(grid.n_voxels))[:, 1].reshape(grid.shape, order="F") > 41
    atlas = open_atlas(write_volume(tmp_path / "x.nii", 1 * is_front, affine=grid.affine))
    np.testing.assert_array_equal(atlas.labels >= 0, surface.cortex & (surface.coordinates[:, 1] > 41))


def test_a_users_region_stays_apart_from_its_subcortical_namesake(tmp_path, subcortical_mask):
    (tmp_path / "x.txt").write_text("3 front\n7 hippocampus\n")
    path = write_volume(tmp_path / "x.nii")
    options = SaveOptions.parse(atlas=path, regions="L_hippocampus*", subcortical_mask=subcortical_mask)
    cortical, deep = options.chosen_regions(WHOLE_BRAIN).entries
    assert (cortical.name, deep.name) == ("L_hippocampus_cortex", "L_hippocampus")
    assert cortical.vertices.tolist() == vertices_of(path)["L_hippocampus"]
    assert deep.vertices.min() >= 20484


def test_swapped_sides_are_refused(tmp_path):
    (tmp_path / "x.txt").write_text("1 Cortex (right)\n2 Cortex (left)\n")
    with pytest.raises(
        TribeError, match=r"x\.nii: its left hemisphere has labels that are named for the other"
    ):
        open_atlas(write_volume(tmp_path / "x.nii", 1 + (X > 0)))


def test_a_label_that_spills_over_the_midline_stays_on_its_side(tmp_path):
    assert list(vertices_of(write_volume(tmp_path / "x.nii", 1 + (X > 4)))) == ["L_1", "R_2"]


def test_a_region_that_misses_the_cortex_is_reported(tmp_path):
    (tmp_path / "x.txt").write_text("3 front\n7 back\n9 Vermis\n")
    path = write_volume(tmp_path / "x.nii", np.where(Z < -60, 9, ENDS))
    with pytest.warns(TribeWarning, match="1 of its 3 labels reach no vertex .*: Vermis"):
        assert [region.numbers for region in open_atlas(path).unreached] == [(9,)]
    with pytest.warns(TribeWarning), pytest.raises(TribeError, match="'Vermis' of the atlas x reaches no"):
        SaveOptions.parse(atlas=path, regions="both=front+Vermis")


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("x.nii", np.stack([ENDS, ENDS], -1), "2 volumes, as a probabilistic atlas does"),
        ("x.nii", ENDS / 10, "values such as 0.3, so it is a probabilistic"),
        ("x.nii", np.rint(50 + 50 * np.sin(X / 9 + Y / 11 + Z / 7)), "change from each vertex to the next"),
        ("x.nii", -ENDS, "negative values"),
        ("x.nii", Z < -60, "none of its regions reaches a vertex"),
        ("x.nii", 0 * ENDS, "none of its regions reaches a vertex"),
        ("sub-01_space-T1w_dseg.nii", ENDS, "it is in T1w space"),
        ("x.dlabel.nii", ENDS, "holds no dense labels"),
    ],
)
def test_a_volume_that_is_no_atlas_is_refused(tmp_path, name, values, message):
    with pytest.raises(TribeError, match=f"{name}: .*{message}"):
        open_atlas(write_volume(tmp_path / name, values.astype(np.float32), np.float32))


@pytest.mark.parametrize(("size", "dtype"), [(10242, np.int32), (40962, np.float32), (163842, np.int32)])
def test_a_gifti_pair_on_each_mesh(tmp_path, size, dtype):
    values = np.r_[5 * LABELS, np.full(size - 10242, 9)].astype(dtype)
    for side in "LR":
        path = write_gifti(tmp_path / f"x.{side}.label.gii", values, {0: "???", 5: "a", 9: "beyond"})
    atlas = open_atlas(path)
    assert (atlas.name, atlas.regions) == ("x", ("L_a", "L_10", "R_a", "R_10"))
    assert atlas.entries[2].numbers == (5,)
    assert atlas.entries[2].vertices.tolist() == list(range(10243, 20484, 3))


@pytest.mark.parametrize(
    ("stem", "size", "options", "message"),
    [
        ("x", 59292, {}, "59,292 vertices"),
        ("x.164k_fs_LR", 163842, {}, "in fsLR space"),
        ("x", 10242, {"structure": "CortexRight"}, "given as the left hemisphere, and its header says"),
        ("x", 10242, {"n_maps": 2}, "holds 2 maps"),
    ],
)
def test_a_gifti_that_does_not_fit_is_refused(tmp_path, stem, size, options, message):
    for side in ("lh", "rh"):
        path = write_gifti(tmp_path / f"{side}.{stem}.label.gii", np.ones(size, np.int32), {}, **options)
    with pytest.raises(TribeError, match=message):
        open_atlas(path)


def test_a_cifti_by_its_structures_and_vertex_numbers(tmp_path):
    assert vertices_of(path := write_cifti(tmp_path / "x.dlabel.nii", 40962)) == {
        "L_V1": list(range(3, 100, 3)),
        "R_V1": [*range(10245, 10342, 2), 20483],
    }
    assert [region.numbers for region in open_atlas(path).entries] == [(181,), (1,)]
    with pytest.raises(TribeError, match=r"y\.dlabel\.nii: it has 59,292 vertices"):
        open_atlas(write_cifti(tmp_path / "y.dlabel.nii", 59292))
