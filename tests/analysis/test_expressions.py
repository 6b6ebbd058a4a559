"""Contrasts are parsed into weights, and never evaluated."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tribe import TribeError
from tribe.analysis.expressions import default_contrasts, parse_contrast

NAMES = [
    "faces",
    "places",
    "tools",
    "happy faces",
    "2-back",
    "0-back",
    "1",
    "3",
    "顔",
    "go (fast)",
    "faces-tools",
]


@pytest.mark.parametrize(
    ("expression", "weights"),
    [
        ("faces-places", {"faces": 1, "places": -1}),
        (" faces \N{MINUS SIGN}  places", {"faces": 1, "places": -1}),
        ("faces - (places + tools)/2", {"faces": 1, "places": -0.5, "tools": -0.5}),
        ("2*faces - places*.5 - 3.0/2*tools", {"faces": 2, "places": -0.5, "tools": -1.5}),
        ("happy faces - faces", {"happy faces": 1, "faces": -1}),
        ("2-back-0-back", {"2-back": 1, "0-back": -1}),
        ("(1 + 3 + tools)/3 - 顔", {"1": 1 / 3, "3": 1 / 3, "tools": 1 / 3, "顔": -1}),
        ("-(go (fast) - faces)", {"go (fast)": -1, "faces": 1}),
        ('"faces-tools" - `tools`', {"faces-tools": 1, "tools": -1}),
        ("faces + places - faces", {"places": 1}),
    ],
)
def test_weights(expression, weights):
    assert parse_contrast(expression, NAMES) == weights


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("faces - house-s", "no condition 'house-s' with stimuli; choose from 0-back"),
        ("faces2 - places", "no condition 'faces2'"),
        ("__import__('os').getcwd()", "no condition '__import__'"),
        ("faces-tools", "one condition or a sum"),
        ("faces > places", "as a difference"),
        ("faces * places", "only by a number"),
        ("3*faces", "as in 2.0"),
        ("faces ** 2", "missing"),
        ("faces - 2", "a number is added"),
        ("faces/0", "by zero"),
        ("faces - faces", "no condition is left"),
        ("", "missing"),
        ("(faces", "not closed"),
        ("faces)", "check the brackets"),
        ("faces" + "*999999999" * 400, "a weight is beyond"),
        ("(" * 2000 + "faces", "nested over 20"),
        ("-" * 2000 + "faces", "nested over 20"),
        ("faces+" * 1000, "the limit is 5,000"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(expression, message):
    with pytest.raises(TribeError, match=message):
        parse_contrast(expression, NAMES)


def test_the_default_is_each_condition_against_the_mean_of_the_others():
    assert default_contrasts(["a", "b"]) == {"a - b": {"a": 1, "b": -1}, "b - a": {"b": 1, "a": -1}}
    assert default_contrasts(["a", "b", "c"])["b - others"] == {"b": 1, "a": -0.5, "c": -0.5}


@given(st.dictionaries(st.sampled_from(NAMES[:-1]), st.integers(-9, 9).filter(bool), min_size=1))
def test_any_weighted_sum_is_read_back(weights):
    expression = " + ".join(f"{weight:.1f}*({name})" for name, weight in weights.items())
    assert parse_contrast(expression, NAMES) == weights


@given(st.lists(st.sampled_from([*NAMES, *"+-*/()\"' .02"]), max_size=9).map("".join))
def test_any_text_gives_weights_or_a_message(expression):
    try:
        weights = parse_contrast(expression, NAMES)
    except TribeError:
        return
    assert set(weights) <= set(NAMES)
    assert all(weights.values())
