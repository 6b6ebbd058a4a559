import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import tribe
from tribe import Prediction, TribeError
from tribe.core.provenance import Provenance
from tribe.outputs.context import WriteContext
from tribe.outputs.methods import paragraph
from tribe.outputs.options import SaveOptions

NOISE = np.random.default_rng(0).standard_normal((60, 20484), np.float32)
PLAIN = Provenance(
    weights="facebook/tribev2",
    revision="abc",
    untrained=False,
    subject="average",
    modalities=("audio", "video"),
    stimulus="clip.mp4",
    extractors={"audio": "facebook/w2v-bert-2.0@1 in fp16", "video": "facebook/vjepa2-vitg@2 in fp16"},
    tiling="seamless",
    framing="centre",
    fast=False,
)
PREDICTION = Prediction(NOISE[:8], provenance=PLAIN)


def methods(series, *companions, **options):
    """Return the text, after checking that it lists the works that it cites and no others."""
    context = WriteContext(series, SaveOptions.parse(**options), companions=[*map(Path, companions)])
    body, _, references = paragraph.render(context).partition("## References")
    cited = set(re.findall(r"\(([\w']+)[\w .]*, (\d{4})\)", body))
    assert cited == set(re.findall(r"(?m)^- ([\w']+).*?\((\d{4})\)", references))
    return body


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"untrained": True}, "untrained"),
        ({"made_up": True}, "made up"),
        ({"fast": True, "fast_error": {"video": 0.22}}, "video 22%"),
        ({"extractors": {"video": "v in fp8"}}, "8-bit"),
        ({"framing": "whole"}, "padded with black"),
        ({"tiling": "reference"}, "without overlap"),
        ({"video_tiling": "reference"}, "extracted with the `reference` tiling"),
        ({"subject": "s1"}, "subject `s1`"),
        ({"extractors": {"words": "openai/whisper-tiny@3"}}, "Radford"),
        ({"extractors": {"text": "meta-llama/Llama-3.2-3B@3 in fp16"}}, "Grattafiori"),
    ],
)
def test_a_setting_is_stated_only_if_it_was_used(change, phrase):
    assert phrase not in methods(PREDICTION)
    assert phrase in methods(replace(PREDICTION, provenance=replace(PLAIN, **change)))


def test_nothing_is_claimed_about_an_array_of_unknown_origin():
    assert not re.search("TRIBE|predict|lag|every 1 s", methods(Prediction(NOISE)))
    assert methods(Prediction(NOISE[:, :7])).split("\n\n")[1] == "What made the values is not recorded.\n"


def test_only_the_files_that_are_written_are_described():
    options = {"tr": 2, "atlas": "yeo7", "threshold": 0.5}
    assert not re.search("MNI|Yeo|scanner|display", methods(PREDICTION, **options))
    text = methods(PREDICTION.crop(2, 6), "a.nii.gz", "a.pdf", **options)
    for phrase in ("MNI152", "Yeo", "2 s, in the `.nii.gz` output", "than 0.5", "from 2 to 6 s"):
        assert phrase in text


def test_a_contrast_states_its_test_and_keeps_the_backbones_of_clips_with_different_transcripts():
    clips = [
        Prediction(
            NOISE[i : i + 4], provenance=replace(PLAIN, extractors=PLAIN.extractors | {"words": str(i)})
        )
        for i in range(6)
    ]
    text = methods(tribe.contrast(clips[:3], clips[3:], paired=True, fdr=0.01, window=(1, 3)).main_map)
    for phrase in ("paired t", "q = 0.01", "from 1 to 3 s", "weight -1, 3 stimuli", "Assran"):
        assert phrase in text
    assert "No test" in methods(tribe.contrast(*clips[:2]).main_map)


def test_an_experiment_and_a_score_state_their_methods(tmp_path):
    events = {"onset": [16, 24, 32, 40], "duration": [1] * 4, "trial_type": ["faces", "places"] * 2}
    result = tribe.glm(Prediction(NOISE), events, "faces - places", estimate="onset")
    assert [file.name for file in result.save(tmp_path / "a.md")] == ["a.md", "a_regions.tsv"]
    assert re.search("time points that it covers.*Welch's.*Glasser", (tmp_path / "a.md").read_text())
    assert "SPM" in methods(replace(result.main_map, analysis=result.main_map.analysis | {"Estimate": "glm"}))
    text = methods(tribe.score(Prediction(NOISE), NOISE, tr=1, onset=2, lag=4).main_map)
    assert re.search("54 volumes.*began at 2 s.*delayed by 4 s", text)


def test_a_comparison_and_an_explanation_state_their_methods(run):
    for name, rows in (("a.npz", NOISE[:12]), ("b.npz", NOISE[12:26])):
        Prediction(rows, provenance=PLAIN).save(name)
    assert run("compare", "a.npz", "b.npz", "--offset", "2", "-o", "ab.md").status == 0
    assert re.search("moved 2 s earlier.*2 s of B.*predicted whole.*No test", Path("ab.md").read_text())
    assert run("explain", "clip.npz", "--regions", "V1", "-o", "why.md").status == 0
    assert re.search("mean prediction in .*V1.*second of text was set to zero", Path("why.md").read_text())


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"`*_\\\n #<>&|a", "``", "<b>", "[a](b)", "\n\n- ", "<!--"])).map("".join))
def test_a_name_stays_text(name):
    text = methods(replace(PREDICTION, provenance=replace(PLAIN, stimulus=f"{name}.mp4")))
    _, body = (token for token in MarkdownIt().parse(text) if token.type == "inline")
    assert {token.type for token in body.children} == {"text", "code_inline"}
    assert " ".join(f"{name}.mp4".split()) in [token.content for token in body.children]


def test_a_damaged_record_is_refused():
    with pytest.raises(TribeError, match="damaged"):
        methods(replace(PREDICTION, analysis={"Conditions": 3}))


@pytest.mark.parametrize("name", ["a.md", "a.tsv"])
def test_a_rerun_replaces_a_paragraph_or_a_pooled_table_unless_it_was_edited(tmp_path, name):
    path, options = tmp_path / name, {"regions": "V1,early=V2+V3", "pooled": True}
    for prediction in (PREDICTION, PREDICTION.crop(2, 4)):
        assert prediction.save(path, **options) == [path]
    path.write_text(path.read_text().replace("2", "3", 1))
    with pytest.raises(TribeError, match="--force"):
        PREDICTION.save(path, **options)


def test_a_run_rewrites_the_paragraph_when_an_option_that_it_states_changes(run):
    for atlas, author in (("hcp", "Glasser"), ("yeo7", "Yeo")):
        arguments = ("-o", "out/", "--format", "md,tsv", "--atlas", atlas, "--ablate")
        Path("in").mkdir(exist_ok=True)
        Path("in/clip.npz").write_bytes(Path("clip.npz").read_bytes())
        assert run("predict", "in", *arguments).status == 0
        assert [author in file.read_text() for file in Path("out").glob("*.md")] == [True]
