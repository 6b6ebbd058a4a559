import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tribe
from checkpoints import random_features


def read(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.endswith(".tsv") else ","))


def test_the_table_is_that_of_the_python_call_and_can_be_written_again(run):
    expected = tribe.load(device="cpu").explain("clip.npz", regions="STSdp", window=(1, 3))
    for _ in range(2):
        result = run("explain", "clip.npz", "--regions", "STSdp", "--window", "1:", "-o", "why.tsv", "--json")
        assert result.status == 0, result.err
    rows, facts = read("why.tsv"), json.loads(result.out)
    assert [float(row["effect"]) for row in rows] == pytest.approx(expected["effect"], abs=1e-6)
    assert list(rows[-1].values())[:4] == ["video", "2.0", "0.5", "n/a"]
    assert abs(facts["largest"][0]["effect"]) == pytest.approx(max(map(abs, expected["effect"])), abs=1e-6)
    assert (facts["window"], facts["target"]) == ([1, 2.5], pytest.approx(expected.target, abs=1e-5))
    assert "does not take out a shot" in result.err


def test_a_folder_gets_a_table_and_a_page_of_typed_words(run, files, media_weights):
    result = run(
        "explain", "--text", "the =river", "--regions", "44", "--weights", media_weights, "-o", "out/"
    )
    assert result.status == 0, result.err
    assert files() == ["clip.npz", "out/text_explained.html", "out/text_explained.tsv"]
    assert [row["word"] for row in read("out/text_explained.tsv")] == ["the", "'=river"]
    assert "Later words still hold" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clip.npz -o a.tsv", "--regions"),
        ("--regions V1 -o a.tsv", "no input"),
        (". --regions V1 -o a.tsv", "one stimulus at a time"),
        ("clip.npz --regions V1 -o a.nii.gz", "end the name in .tsv"),
        ("clip.npz --regions V1 -o mine.tsv", "--force"),
        ("clip.npz --regions V1 -o a.tsv --window 4", "START:END"),
        ("clip.npz --regions V1 -o a.tsv --device cpu,cpu", "single --device"),
    ],
)
def test_mistakes_are_refused_before_the_weights_are_opened(run, files, arguments, message):
    Path("mine.tsv").write_text("my\tnotes\n")
    result = run("explain", *arguments.split(), "--weights", "./absent")
    assert (result.status, message in result.err) == (2, True), result.err
    assert files() == ["clip.npz", "mine.tsv"]


def test_a_figure_and_the_methods_say_what_was_taken_out(run):
    features = tribe.Features(**random_features(6), words=[("river", 1, 0.5)])
    tribe.load(device="cpu").explain(features, regions="STSdp").save("why.svg", "why.md")
    assert "Each second of text was set to zero" in Path("why.md").read_text()
    text = " ".join(ElementTree.parse("why.svg").getroot().itertext())
    assert all(part in text for part in ("What drives STSdp", "river", "Video", "not in a brain"))
