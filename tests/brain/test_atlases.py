import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.freesurfer import read_annot, write_annot

import tribe
from tribe import Prediction, TribeError
from tribe.brain.atlas import load_builtin_atlas
from tribe.brain.hemispheres import find_pair
from tribe.brain.surface import fsaverage5
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.views.ranking import extreme_indices, list_regions

DATA = np.random.default_rng(0).standard_normal((3, 20484), dtype=np.float32)
NOISE = Prediction(DATA)
VISUAL, AUDITORY = "V1,V2,V3,V4", "A1,A4,A5,RI,MBelt,LBelt,PBelt"


def write_pair(folder, labels, names, stem="x"):
    """Write an .annot file for each half of the labels, and return the left one's path."""
    table = np.array([(index % 256, index // 256, 7, 0) for index in range(len(names))])
    for side, half in zip(("lh", "rh"), np.split(np.asarray(labels), 2), strict=True):
        write_annot(folder / f"{side}.{stem}.annot", half, table, names)
    return folder / f"lh.{stem}.annot"


def real(shared, clip):
    return tribe.load_prediction(shared / f"real/pred_{clip}_video.npz")


@pytest.mark.parametrize(
    ("clip", "visual", "auditory"),
    [("speech", -0.161152, 0.255674), ("martial_arts", 0.098956, 0.042477), ("food", 0.168596, -0.144145)],
)
def test_the_published_region_means(shared, tmp_path, clip, visual, auditory):
    labels = np.fromfile(shared / "real/hcp_mmp1_fsaverage5.bin", "<u2").astype(int)
    names = json.loads((shared / "real/hcp_mmp1_names.json").read_text())
    atlas = write_pair(tmp_path, labels, [name or "unknown" for name in names])
    for group, expected in ((VISUAL, visual), (AUDITORY, auditory)):
        regions = real(shared, clip).regions(atlas, group, pooled=True)
        sizes = [(labels == names.index(name)).sum() for name in regions]
        means = [series.mean(dtype=np.float64) for series in regions.values()]
        assert np.average(means, weights=sizes) == pytest.approx(expected, abs=1e-6)
    assert len(real(shared, clip).regions(atlas)) == 360  # the wall, named ?, is none


@pytest.mark.parametrize(
    ("clip", "top", "areas"), [("speech", 5, {"STSdp", "A5"}), ("martial_arts", 8, {"V4t", "MST", "MT"})]
)
def test_the_expected_areas_lead(shared, clip, top, areas):
    assert areas <= {
        response.region
        for response in list_regions(WriteContext(real(shared, clip), SaveOptions()), top).responses
    }


@pytest.mark.parametrize(
    ("name", "reference", "limit"),
    [
        ("hcp", "glasser_360", 0.83),
        ("desikan", "aparc", 1),
        ("schaefer100", "schaefer_100", 0.94),
        ("schaefer400", "schaefer_400", 0.90),
    ],
)
def test_agreement_with_independent_copies(shared, record_property, name, reference, limit):
    reference_names = []
    for side, file in (("L", "lh"), ("R", "rh")):
        labels, _, names = read_annot(shared / f"golden/brain/annot/{file}.{reference}.annot")
        names = [text.decode() for text in names]
        if name.startswith("schaefer"):
            names[1:] = range(start := 1 + (side == "R") * (len(names) - 1), start + len(names) - 1)
        reference_names += [
            f"{side}_{names[n]}" if n and names[n] != "corpuscallosum" else "" for n in labels
        ]
    atlas = load_builtin_atlas(name)
    shipped_names, reference_names = np.array([*atlas.regions, ""])[atlas.labels], np.array(reference_names)
    both = (shipped_names != "") & (reference_names != "")
    record_property("agreement", agreement := float((shipped_names == reference_names)[both].mean()))
    assert both.sum() > 18000
    assert agreement >= limit


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("hcp", 360),
        ("hcp22", 44),
        ("desikan", 68),
        ("yeo7", 14),
        ("yeo17", 34),
        *((f"schaefer{n}", n) for n in (100, 200, 400)),
    ],
)
def test_each_region_is_the_mean_of_its_own_side(name, count):
    regions, atlas = NOISE.regions(name), load_builtin_atlas(name)
    assert len(regions) == count
    for index, (region, series) in enumerate(regions.items()):
        vertices = np.flatnonzero(atlas.labels == index)
        assert set(vertices // 10242) == {"LR".index(region[0])}
        np.testing.assert_allclose(series, DATA[:, vertices].mean(axis=1), atol=1e-6)


def test_yeo_networks_lie_where_their_names_say():
    yeo, hcp = load_builtin_atlas("yeo7"), load_builtin_atlas("hcp")
    for area, network in {"L_V1": "L_Visual", "R_3b": "R_Somatomotor", "L_7m": "L_Default"}.items():
        assert (yeo.labels[hcp.labels == hcp.regions.index(area)] == yeo.regions.index(network)).mean() > 0.8


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("V1", "L_V1 R_V1"),
        (" r_mt , V1,L_V1", "R_MT L_V1 R_V1"),
        (["L_STSd?"], "L_STSda L_STSdp"),
        ("*_p9-46v", "L_p9-46v R_p9-46v"),
        ("LO[12]", "L_LO1 L_LO2 R_LO1 R_LO2"),
        ("R_p3*", "R_p32pr R_p32"),
    ],
)
def test_selection(select, expected):
    assert list(NOISE.regions(select=select)) == expected.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "STSpd"}, "no region 'STSpd'; did you mean STS"),
        ({"select": "thalamus"}, "no region 'thalamus'"),
        ({"select": " , "}, "no region is named"),
        ({"atlas": "aal"}, "atlas 'aal' is unknown; choose one of hcp"),
        ({"atlas": "lh.absent.annot"}, "no such file"),
    ],
)
def test_bad_choices(options, message):
    with pytest.raises(TribeError, match=message):
        NOISE.regions(**options)


def test_pooling_weighs_vertices_and_leaves_a_region_without_a_twin():
    atlas, pooled = load_builtin_atlas("hcp"), NOISE.regions(select="V1,L_MT", pooled=True)
    vertices = np.isin(atlas.labels, [atlas.regions.index(name) for name in ("L_V1", "R_V1")])
    assert list(pooled) == ["V1", "L_MT"]
    np.testing.assert_allclose(pooled["V1"], DATA[:, vertices].mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("wall", [100, np.nan])
def test_the_medial_wall_is_never_among_the_strongest(wall):
    data = np.where(fsaverage5().cortex, np.float32(0), np.float32(wall))[None]
    names = [
        response.region
        for response in list_regions(WriteContext(Prediction(data), SaveOptions()), 400).responses
    ]
    assert (len(names) > 170, {"H", "L_H", "R_H"} & set(names)) == (True, set())
    assert np.isfinite(list(Prediction(data).regions().values())).all()


@pytest.mark.parametrize(
    ("values", "expected"), [([1, 5, -4, 3, 0], [1, 2]), ([1, 5, -1, 3], [1, 3]), ([-9, 1, -5], [2, 0])]
)
def test_a_map_lists_both_ends_unless_one_is_small(values, expected):
    assert extreme_indices(np.array(values, float), 2).tolist() == expected


def test_an_annot_pair_by_either_file_or_both(shared):
    left, right = (shared / f"golden/brain/annot/{side}.aparc.annot" for side in ("lh", "rh"))
    expected = NOISE.regions("desikan")
    for atlas in (left, right, [right, left], f"{left},{right}"):
        regions = NOISE.regions(atlas)
        assert regions.keys() == expected.keys()
        assert all(np.array_equal(regions[name], expected[name]) for name in expected)


def test_an_annot_on_full_fsaverage_with_hcp_names(tmp_path):
    labels = np.tile(np.r_[np.arange(10242) % 3, np.full(163842 - 10242, 3)], 2)
    regions = NOISE.regions(write_pair(tmp_path, labels, ["???", "L_V1_ROI", "R_V1_ROI", "L_beyond_ROI"]))
    assert list(regions) == ["L_V1", "R_V1"]
    np.testing.assert_allclose(regions["R_V1"], DATA[:, 10242 + 2 :: 3].mean(axis=1), atol=1e-6)


def test_an_annot_of_another_mesh_or_without_its_twin_is_refused(tmp_path):
    left = write_pair(tmp_path, np.ones(2 * 59292, int), ["unknown", "a"])
    with pytest.raises(TribeError, match=r"lh\.x\.annot: it has 59,292 vertices"):
        NOISE.regions(left)
    (tmp_path / "rh.x.annot").unlink()
    with pytest.raises(TribeError, match=r"rh\.x\.annot is not beside it"):
        NOISE.regions(left)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    left = write_pair(tmp_path_factory.mktemp("annot"), np.arange(20484) % 3, ["unknown", "a", "b"])
    return left, left.read_bytes()


@given(offset=st.integers(0, 7) | st.integers(-120, -1), junk=st.binary(max_size=3), cut=st.booleans())
def test_a_damaged_annot_is_read_or_refused(pair, offset, junk, cut):
    left, content = pair
    offset %= len(content)
    left.write_bytes(content[:offset] + junk + (b"" if cut else content[offset + len(junk) :]))
    try:
        outcome = " ".join(NOISE.regions(left))
    except TribeError as error:
        outcome = str(error)
    assert outcome.startswith(f"{left}: ") or outcome.endswith("R_a R_b")


@pytest.mark.parametrize(
    ("given_name", "left", "right"),
    [
        ("x.R.func.gii", "x.L.func.gii", "x.R.func.gii"),
        (
            "sub-L_task-left_hemi-R_bold.gii",
            "sub-L_task-left_hemi-L_bold.gii",
            "sub-L_task-left_hemi-R_bold.gii",
        ),
        ("lh.turn_right.gii", "lh.turn_right.gii", "rh.turn_right.gii"),
        ("run_left.gii", "run_left.gii", "run_right.gii"),
    ],
)
def test_a_hemispheres_twin(tmp_path, given_name, left, right):
    assert find_pair([tmp_path / given_name]) == (tmp_path / left, tmp_path / right)
