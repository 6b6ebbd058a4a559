"""Groups, pooled sides, plain names and `tribe.atlas`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tribe
from tribe import Prediction, TribeError
from tribe.brain.atlas import area_of, load_builtin_atlas
from tribe.brain.glossary import common_names, glossaries
from tribe.brain.surface import fsaverage5
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.outputs.registry import FORMATS
from tribe.outputs.views.ranking import list_regions

DATA = np.random.default_rng(0).standard_normal((3, 20484), dtype=np.float32)
HCP = tribe.atlas("hcp")


def union(names):
    return np.unique(np.concatenate([HCP[name] for name in names.split()]))


@pytest.mark.parametrize(
    ("select", "pooled", "expected"),
    [
        ("early = V1 + V2", False, {"L_early": "L_V1 L_V2", "R_early": "R_V1 R_V2"}),
        ("early=V1+V2,V1", True, {"early": "L_V1 L_V2 R_V1 R_V2", "V1": "L_V1 R_V1"}),
        ("a=L_V1+L_V2,b=l_v2+R_MT", False, {"a": "L_V1 L_V2", "b": "L_V2 R_MT"}),
        ("x=L_LO?+L_LO1", True, {"x": "L_LO1 L_LO2 L_LO3"}),
        ("x=MT+L_V1", False, {"L_x": "L_MT L_V1", "R_x": "R_MT"}),
        ("L_x=L_44,R_x=R_45", True, {"x": "L_44 R_45"}),
        ("L_V1,R_V1", True, {"V1": "L_V1 R_V1"}),
    ],
)
def test_a_group_is_the_mean_of_its_members_vertices(select, pooled, expected):
    regions = Prediction(DATA).regions("hcp", select, pooled=pooled)
    assert list(regions) == list(expected)
    for name, members in expected.items():
        np.testing.assert_allclose(regions[name], DATA[:, union(members)].mean(axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("=V1", "lacks a name or a member"),
        ("a=", "lacks a name or a member"),
        ("a=V1+V99", "no region 'V99'"),
        ("V1+V2", "write a group as early=V1"),
        ("a=V1,a=V2", "two groups are named 'a'"),
        ("a=V1,L_a=L_V2", "two groups are named 'a'"),
        ("MT=MT+MST", "already has a region 'MT'"),
        ("L_a=V1", "named for one side"),
        ("ffa", r"common name \(fusiform face area\).* Select FFA=FFC$"),
        ("L_PPA", r"reads it as PH.* Select L_PPA=L_PHA1\+L_PHA2\+L_PHA3$"),
    ],
)
def test_a_bad_group_is_refused(select, message):
    with pytest.raises(TribeError, match=message):
        SaveOptions.parse(regions=select)


@given(
    st.lists(st.sampled_from(["a=", "Visual", "Limbic", "L_", "R_", *"a=+,*[ "]), max_size=8), st.booleans()
)
def test_any_selection_gives_distinct_regions_or_is_refused(pieces, pooled):
    try:
        options = SaveOptions.parse(atlas="yeo7", regions="".join(pieces), pooled=pooled)
        chosen = options.chosen_regions(Prediction(DATA).space)
    except TribeError:
        return
    assert len(set(chosen.regions)) == len(chosen.regions) > 0
    assert all(chosen.matching(pattern) for pattern in options.regions)


def test_a_contrast_tests_the_pooled_means(tmp_path):
    values = np.random.default_rng(1).standard_normal((2, 4, 20484), dtype=np.float32)
    found = tribe.contrast(*([Prediction(row[None]) for row in group] for group in values))
    table = found.region_table(SaveOptions.parse(regions="early=V1+V2,V1", pooled=True))
    vertices = [v for v in union("L_V1 L_V2 R_V1 R_V2") if fsaverage5().cortex[v]]
    expected = stats.ttest_ind(*values[:, :, vertices].mean(axis=2, dtype=np.float64), equal_var=False)
    assert (table["region"], table["vertices"][0]) == (["early", "V1"], len(vertices))
    assert (table["t"][0], table["p"][0]) == pytest.approx((expected.statistic, expected.pvalue), rel=1e-4)


def test_a_listing_gives_plain_names_and_the_atlases_own_members():
    options = SaveOptions.parse(regions="FFC,L_PH,early=V1+L_V2,R_MT,L_MT", pooled=True)
    listing = list_regions(WriteContext(Prediction(DATA), options), 1)
    assert {r.region: (r.plain_name, set(r.members)) for r in listing.responses} == {
        "FFC": ("fusiform face complex", {"L_FFC", "R_FFC"}),
        "L_PH": ("in lateral visual cortex, near MT", {"L_PH"}),
        "early": ("V1 + L_V2", {"L_V1", "R_V1", "L_V2"}),
        "MT": ("middle temporal area", {"L_MT", "R_MT"}),
    }


def test_pooling_is_in_the_receipt_of_each_file_that_it_changes():
    options = SaveOptions.parse(pooled=True)
    keyed = [each.suffix for each in FORMATS if options.non_default(each.options)]
    assert {".tsv", ".csv", ".png", ".mp4", ".html"} <= set(keyed)
    assert keyed == [each.suffix for each in FORMATS if {"regions", "described"} & set(each.options)]


def test_a_groups_name_stays_text_in_a_table(tmp_path):
    (path,) = Prediction(DATA).save(tmp_path / "a.tsv", regions="@SUM(A1)\t<b>=V1", pooled=True)
    assert path.read_text().splitlines()[0] == "time\t'@SUM(A1)\\t<b>"


@pytest.mark.parametrize("name", glossaries())
def test_every_area_has_a_name(name):
    atlas = load_builtin_atlas(name)
    assert atlas.glossary is glossaries()[name]
    assert atlas.glossary.keys() == set(map(area_of, atlas.regions))
    assert all(entry.long_name for entry in atlas.glossary.values())


def test_common_names_stand_for_real_areas_and_hide_none():
    areas = glossaries()["hcp"].keys()
    for common in common_names():
        assert set(common.areas) <= areas
        assert not {common.name.casefold(), *map(str.casefold, common.spellings)} & set(
            map(str.casefold, areas)
        )


def test_each_section_is_its_areas_and_all_of_one_piece():
    from scipy.sparse import coo_array, csgraph

    sections = tribe.atlas("hcp22")
    assert sections["R_early_visual"].tolist() == union("R_V2 R_V3 R_V4").tolist()
    assert sum(map(len, sections.values())) == sum(map(len, HCP.values()))
    edges = fsaverage5().triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).T
    mesh = coo_array((np.ones(edges.shape[1]), tuple(edges))).tocsr()
    for name, vertices in sections.items():
        _, piece = csgraph.connected_components(mesh[vertices][:, vertices], directed=False)
        assert np.bincount(piece).max() > 0.97 * len(vertices), name


def test_the_atlas_is_a_read_only_mapping_of_vertices():
    np.testing.assert_allclose(DATA[:, HCP["L_FFC"]].mean(1), Prediction(DATA).regions()["L_FFC"], atol=1e-6)
    with pytest.raises(TypeError):
        HCP["L_FFC"] = []
    HCP["L_FFC"][:] = 0
    assert tribe.atlas()["L_FFC"].all()
    assert (len(HCP), "FFC" in HCP, HCP.get("FFC")) == (360, False, None)
    with pytest.raises(KeyError, match="give L_FFC or R_FFC"):
        HCP["FFC"]
