import json
import re

import numpy as np
import pytest

import tribe


def test_face_finds_the_face_area_and_says_what_ffa_stands_for(run):
    result = run("regions", "face")
    assert re.search(r"\nFFC +fusiform face complex +ventral stream visual cortex +49 \+ 57\n", result.out)
    assert "FFA (fusiform face area) is a convention" in result.out
    assert "--regions FFA=FFC" in result.out


@pytest.mark.parametrize(
    ("arguments", "areas", "common_names"),
    [
        (["ppa"], "PHA1 PHA2 PHA3", "PPA"),
        (["PH"], "PH", "PPA VWFA"),
        (["Broca's", "area"], "44 45", "Broca"),
        (["MT+"], "MT MST", "hMT"),
        (["LO?"], "LO1 LO2 LO3", "LOC"),
        (["early auditory"], "A1 LBelt MBelt PBelt RI", ""),
        (["Heschl", "--atlas", "desikan"], "transversetemporal", ""),
        (["early auditory", "--atlas", "hcp22"], "early_auditory", ""),
    ],
)
def test_searches(run, arguments, areas, common_names):
    found = json.loads(run("regions", *arguments, "--json").out)
    assert {area["area"] for area in found["areas"]} == set(areas.split())
    assert [common["name"] for common in found["common_names"]] == common_names.split()


def test_without_a_pattern_all_are_listed_and_without_a_match_it_fails(run):
    assert len(run("regions").out.splitlines()) == 181
    result = run("regions", "STSpd")
    assert (result.status, "did you mean STS" in result.err) == (2, True)


def test_groups_and_pooling_reach_the_table_and_the_terminal(run, tmp_path):
    tribe.Prediction(np.ones((2, 20484))).save("a.npz")
    result = run("export", "a.npz", "-o", "a.csv", "--regions", "FFC,[red]x=V1+V2", "--pooled")
    assert (tmp_path / "a.csv").read_text().splitlines()[0] == "time,FFC,[red]x"
    assert re.search(r"FFC +fusiform face complex +\+1.*\n +\[red\]x +V1 \+ V2 +\+1", result.err)
