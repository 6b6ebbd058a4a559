import json
from pathlib import Path

import numpy as np
import pytest

import tribe
from checkpoints import random_features
from synthetic_media import write_media

CONTENT = random_features(60)


def save(name, start, end, planted=None):
    """Save these seconds of one content's features, with other video in the content's second `planted`."""
    arrays = {modality: array.copy() for modality, array in CONTENT.items()}
    if planted is not None:
        arrays["video"][..., 2 * planted : 2 * planted + 2] *= -3
    steps = slice(round(2 * start), round(2 * end))
    arrays = {modality: array[..., steps] for modality, array in arrays.items()}
    np.savez(name, **arrays)
    return arrays


def compare(run, *arguments):
    result = run("compare", *arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out), " ".join(result.err.split())


@pytest.mark.parametrize(
    ("a", "b", "offset"), [((0, 24), (0, 24), 0), ((3, 30), (0, 22), 3), ((0, 20), (5, 30), -5)]
)
def test_a_planted_second_is_found_as_by_hand(run, cortical_weights, a, b, offset):
    save("a.npz", *a), save("b.npz", *b, planted=13)
    summary, said = compare(run, "a.npz", "b.npz", "--offset", offset, "-o", "x.npz", "-o", "x.tsv")
    second, shared = 13 - a[0], (max(a[0], b[0]), min(a[1], b[1]))
    model = tribe.load(cortical_weights, device="cpu")
    by_hand = model.predict(save("c.npz", *shared)) - model.predict(save("c.npz", *shared, planted=13))
    np.testing.assert_array_equal(tribe.load_prediction("x.npz").data, by_hand.data)
    at_second = {region: abs(curve[13 - shared[0]]) for region, curve in by_hand.regions().items()}
    region = max(at_second, key=at_second.get)
    assert (summary["largest"]["time"], summary["largest"]["region"]) == (second, region)
    assert summary["changed_features"] == {"text": [], "audio": [], "video": [[second, second + 1]]}
    assert f"differ most in {region} at {second} s" in said
    assert "Position matters" not in said
    rows = [line.split("\t") for line in Path("x.tsv").read_text().splitlines()[1:]]
    assert {(float(row[0]), row[-1]) for row in rows if row[-1] != "none"} == {(second, "video")}


@pytest.mark.parametrize(
    ("a", "b", "offset", "said"),
    [
        ((0, 20), (0, 20), 0, "All of both is compared"),
        ((5, 20), (0, 20), 5, "nothing of A, and the first 5 s of B"),
        ((0, 30), (2.5, 20), -2.5, "the first 2.5 s and the last 10 s of A, and nothing of B"),
        ((2.5, 20), (0, 20), 2.4, "rounded to 2.5 s"),
    ],
)
def test_features_against_a_moved_copy_give_zero_and_say_so(run, a, b, offset, said):
    save("a.npz", *a), save("b.npz", *b)
    summary, err = compare(run, "a.npz", "b.npz", "--offset", offset, "-o", "x.npz")
    assert not tribe.load_prediction("x.npz").data.any()
    assert (summary["identical"], summary["largest"]) == (True, None)
    assert said in err
    assert "are the same" in err


@pytest.mark.parametrize(
    ("noise", "planted", "spans", "said"),
    [
        (0.03, 13, [[13, 14]], "That is not marked. They differ clearly from 13 to 14 s."),
        (0.03, None, [], "That is not marked. No second stands out."),
        (1, 13, [[0, 24]], "The video features differ from 0 to 24 s."),
    ],
)
def test_the_noise_of_re_encoding_does_not_hide_an_edit(run, noise, planted, spans, said):
    save("a.npz", 0, 24)
    arrays = save("b.npz", 0, 24, planted)
    video = arrays["video"]
    video += noise * CONTENT["video"].std() * np.random.default_rng(1).standard_normal(video.shape)
    np.savez("b.npz", **arrays)
    summary, err = compare(run, "a.npz", "b.npz")
    assert (summary["changed_features"]["video"], summary["identical"]) == (spans, False)
    assert said in err


def write_cut(name, patch=None):
    """Write two seconds of a wide picture, with a white patch at (top, left) during the second one."""
    frames = np.tile(np.linspace(40, 160, 128, dtype=np.uint8)[:, None], (8, 64, 1, 3))
    if patch:
        frames[4:, patch[0] : patch[0] + 12, patch[1] : patch[1] + 12] = 255
    write_media(name, frames, fps=4)


def test_a_change_outside_the_square_is_reported_and_seen_with_whole_framing(run, media_weights):
    write_cut("a.mp4"), write_cut("corner.mp4", (2, 2)), write_cut("middle.mp4", (26, 58))
    options = ("--weights", media_weights, "--modalities", "video")
    summary, said = compare(run, "a.mp4", "a.mp4", *options)
    assert (summary["identical"], "are the same" in said, "outside" in said) == (True, True, False)
    assert "only outside the central square from 1 to 2 s" in compare(run, "a.mp4", "corner.mp4", *options)[1]
    assert "outside" not in compare(run, "a.mp4", "middle.mp4", *options)[1]
    summary, said = compare(run, "a.mp4", "corner.mp4", *options, "--framing", "whole")
    assert (summary["identical"], summary["framing"], "outside" in said) == (False, "whole", False)


def test_a_figure_explains_its_shading_only_if_it_has_any(run):
    save("a.npz", 0, 12), save("b.npz", 0, 12, planted=6)
    for other, is_shaded in (("a.npz", False), ("b.npz", True)):
        compare(run, "a.npz", other, "-o", "x.svg", "--views", "ventral")
        assert ("Shaded:" in Path("x.svg").read_text(encoding="utf-8")) == is_shaded


def test_a_folder_gets_the_page_the_picture_the_tables_and_the_volume(run, files):
    save("a.npz", 0, 12), save("b.npz", 1, 12, planted=6)
    compare(run, "a.npz", "b.npz", "--offset", -1, "-o", "out/", "--resolution", 8, "--views", "lateral")
    endings = [".html", ".json", ".nii.gz", ".png", ".tsv", "_regions.tsv"]
    assert [file for file in files() if "/" in file] == [f"out/comparison{ending}" for ending in endings]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clip.npz clip.npz -o mine.tsv", "mine_regions.tsv"),
        ("clip.npz clip.npz -o clip.npz --force", "input"),
        ("clip.npz absent.mp4", "no such file"),
        ("clip.npz .", "is a folder"),
        ("clip.npz saved.npz", "give two stimuli, or two saved predictions"),
        ("saved.npz saved.npz --framing whole", "--framing has no effect"),
        ("clip.npz clip.npz --duration 3", "--duration has no effect"),
        ("clip.npz whole.npz", "only B has --framing whole"),
        ("whole.npz whole.npz --offset 9", "share no time"),
    ],
)
def test_mistakes_are_refused_before_the_weights_are_opened(run, monkeypatch, files, arguments, message):
    monkeypatch.setenv("TRIBE_WEIGHTS", "./absent")
    Path("mine_regions.tsv").write_text("my notes")
    tribe.Prediction(np.ones((2, 20484))).save("saved.npz")
    tribe.Features(**random_features(4), duration=2, framing="whole").save("whole.npz")
    before, result = files(), run("compare", *arguments.split())
    assert (result.status, files()) == (2, before)
    assert message in " ".join(result.err.split())
