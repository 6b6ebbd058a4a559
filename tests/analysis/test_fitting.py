import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tribe
from checkpoints import DIMS, slow_noise, write_checkpoint
from tribe.analysis import fitting
from tribe.analysis.head_files import head_files
from tribe.brain.surface import fsaverage5
from tribe.core.text import folded_name
from tribe.engine import ridge
from tribe.engine.predictor import Predictor
from tribe.inputs.heads import read_head

LAG = 5


@pytest.fixture(scope="module")
def model(small_weights):
    return tribe.load(small_weights, device="cpu")


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """It has enough vertices for the mean r of slow noise to be small by chance too."""
    return tribe.load(
        write_checkpoint(tmp_path_factory.mktemp("weights") / "wide", outputs=1000), device="cpu"
    )


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def film(seed, seconds=200, smoothing=3):
    """Write features, and return their file."""
    np.savez(f"film{seed}.npz", audio=slow_noise((*DIMS["audio"], 2 * seconds), smoothing, seed))
    return f"film{seed}.npz"


def noise(seed, shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def z_scores(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def mean_r(a, b):
    return (z_scores(a) * z_scores(b)).mean()


def write_runs(*runs, **columns):
    """Write runs.tsv from (subject, stimulus, responses), which are recorded after the lag at a TR of 1 s."""
    lines = ["\t".join(["subject", "stimulus", "recording", "tr", *columns])]
    for index, (subject, stimulus, responses) in enumerate(runs):
        np.save(f"bold{index}.npy", 100 + np.pad(responses, [(LAG, 0), (0, 0)], "edge"))
        lines.append("\t".join([subject, stimulus, f"bold{index}.npy", "1", *columns.values()]))
    Path("runs.tsv").write_text("\n".join(lines))
    return "runs.tsv"


def planted(model, stimulus, size=1):
    """Return the response of a subject whose head differs linearly from the average one."""
    average, embedding = model.predict(stimulus).data, model.embed(stimulus)
    return z_scores(average + size * embedding @ noise(99, (96, average.shape[1])) / 10)


def noisy_runs(model, subject, stimuli, size=1, seed=0):
    responses = [planted(model, stimulus, size) for stimulus in stimuli]
    return [
        (subject, stimulus, response + 2 * noise([seed, index], response.shape))
        for index, (stimulus, response) in enumerate(zip(stimuli, responses, strict=True))
    ]


def test_a_planted_subject_is_learnt_and_an_average_one_loses_little(model):
    films, unseen = [film(seed) for seed in range(5)], film(9, 600)
    runs = write_runs(
        *noisy_runs(model, "planted", films, 2), *noisy_runs(model, "average", films, 0, seed=1)
    )
    with pytest.warns(tribe.TribeWarning, match="average: the fit did not help") as warnings:
        heads = model.fit(runs)
    assert len(warnings) == 1
    for name, size, least_rise in (("planted", 2, 0.15), ("average", 0, -0.02)):
        ((_, _, recorded),) = noisy_runs(model, name, [unseen], size, seed=2)
        fitted, average = (
            mean_r(model.predict(unseen, subject=s).data, recorded) for s in (heads[name], None)
        )
        assert fitted - average > least_rise
        assert heads[name].score == pytest.approx(fitted, abs=0.04)
        assert heads[name].average_score == pytest.approx(average, abs=0.04)


@pytest.mark.parametrize("seconds", [130, 600])
def test_an_average_subject_loses_nothing_even_with_little_data_and_slow_noise(wide_model, seconds):
    stimulus, unseen = film(0, seconds, 16), film(9, 100, 16)
    recorded = planted(wide_model, stimulus, 0) + 2 * z_scores(slow_noise((1000, seconds), 8, 1).T)
    with pytest.warns(tribe.TribeWarning, match="only rescales the average subject"):
        head = wide_model.fit(write_runs(("a", stimulus, recorded)))["a"]
    assert head.score < head.average_score  # what was measured is reported, not the better of the two
    assert mean_r(*(wide_model.predict(unseen, subject=each).data for each in (head, None))) > 0.999


@pytest.mark.filterwarnings("ignore:.*did not help")
@pytest.mark.parametrize("noise_smoothing", [0.01, 8])
@pytest.mark.parametrize("design", ["one run", "three films", "one film"])
def test_r_is_near_zero_for_noise_even_if_it_is_slow_or_repeats_with_the_film(
    wide_model, design, noise_smoothing
):
    stimuli = [film(seed, 300, 16) for seed in range(3 if design == "three films" else 1)]
    responses = [slow_noise((1000, 300), noise_smoothing, 10 + seed).T for seed in range(len(stimuli))]
    if design == "one film":  # under three names; a split between its runs would learn the noise
        np.savez_compressed("packed.npz", **np.load(stimuli[0]))
        stimuli += [shutil.copy(stimuli[0], "copy.npz"), "packed.npz"]
        responses = [responses[0] + noise(seed, (300, 1000)) / 3 for seed in range(3)]
    head = wide_model.fit(write_runs(*(("a", *run) for run in zip(stimuli, responses, strict=True))))["a"]
    # Three standard errors of a mean over the vertices, given the independent values that are held out.
    assert abs(head.score) < 3 / np.sqrt(1000 * head.held_out_seconds / max(1, 3.5 * noise_smoothing))
    assert head.gain > 0 or head.change.any()
    assert head.held_out_seconds == (300 if design == "three films" else 60)


@pytest.mark.filterwarnings("ignore:.*did not help")
def test_what_is_held_out_changes_neither_the_penalties_nor_the_weights_that_are_scored(model, monkeypatch):
    calls, solve = [], ridge.solve
    monkeypatch.setattr("tribe.engine.ridge.solve", lambda *given: calls.append(solve(*given)) or calls[-1])
    runs = noisy_runs(model, "a", [film(0)] * 2, 2)
    model.fit(write_runs(*runs))
    for seed, (_, _, responses) in enumerate(runs):
        responses[160:] = 50 * (responses[160:] + noise(seed, (40, 50)))
    model.fit(write_runs(*runs))
    scored, final, scored_again, final_again = calls
    assert_allclose(scored, scored_again, atol=1e-7)
    assert not np.allclose(final, final_again, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*did not help")
def test_the_gain_is_the_recordings_scale_and_never_negative(model):
    average = model.predict(stimulus := film(0)).data
    heads = model.fit(write_runs(("same", stimulus, average), ("opposite", stimulus, -average)))
    spreads = average.std(axis=0)
    assert heads["same"].gain == pytest.approx(spreads.sum() / (spreads**2).sum(), rel=0.05)
    assert heads["opposite"].gain == 0


def test_another_tr_an_onset_confounds_and_unmeasured_vertices_are_allowed_for(model):
    response, motion = planted(model, stimulus := film(0, 400), 2), noise(1, (280, 2))
    times = np.arange(280) * 1.49 - 7 - LAG
    recorded = np.column_stack([np.interp(times, np.arange(400), column) for column in response.T])
    recorded += 10 * motion @ noise(2, (2, 50))
    recorded[:, 0], recorded[:, 1] = np.nan, 3
    np.save("bold.npy", recorded)
    np.savetxt("motion.tsv", motion, delimiter="\t", header="a\tb", comments="")
    row = {"subject": "01", "stimulus": stimulus, "recording": "bold.npy", "tr": 1.49, "onset": 7}
    head = model.fit({key: [cell] for key, cell in (row | {"confounds": "motion.tsv"}).items()})["01"]
    assert head.score > 0.95
    assert not head.change[:, :2].any()
    fitted, average = (model.predict(stimulus, subject=each).data[:, :2] for each in (head, None))
    assert_allclose(fitted, head.gain * average, atol=1e-4)


def test_a_head_from_parcels_gives_each_vertex_its_parcels_change(cortical_weights):
    model, stimulus = tribe.load(cortical_weights, device="cpu"), film(0, 130)
    series = model.embed(stimulus) @ noise(0, (96, 100))
    head = model.fit(write_runs(("a", stimulus, series), atlas="schaefer100"))["a"]
    assert head.score > 0.7
    parcels = [each[fsaverage5().cortex[each]] for each in tribe.atlas("schaefer100").values()]
    predicted = model.predict(stimulus, subject=head).data
    for vertices in parcels:
        assert (head.change[:, vertices] == head.change[:, vertices[:1]]).all()
    assert not np.delete(head.change, np.concatenate(parcels), axis=1).any()
    assert mean_r(np.column_stack([predicted[:, each].mean(axis=1) for each in parcels]), series) > 0.8


@pytest.fixture
def fit(run, small_weights):
    return lambda *more: run("fit", "runs.tsv", "-o", "heads", "--weights", small_weights, "--json", *more)


@pytest.fixture
def embedded(monkeypatch):
    """The windows of each stimulus that has been embedded."""
    calls, embed = [], Predictor.embed
    monkeypatch.setattr(Predictor, "embed", lambda *given: calls.append(given[1]) or embed(*given))
    return calls


def statuses(result):
    assert result.status == 0, result.err
    return {name: facts["status"] for name, facts in json.loads(result.out)["subjects"].items()}


def test_finished_heads_survive_an_interruption_and_only_changed_ones_are_fitted_again(
    model, fit, embedded, monkeypatch, tmp_path
):
    stimulus = film(0)
    runs = [noisy_runs(model, name, [stimulus], 3, seed)[0] for seed, name in enumerate(("01", "02", "03"))]
    write_runs(*runs)
    fit_subject = fitting.fit_subject

    def stop_after_the_first(*arguments):
        if Path("heads/01.safetensors").exists():
            raise KeyboardInterrupt
        return fit_subject(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "fit_subject", stop_after_the_first)
        assert fit().status == 130
    assert [path.name for path in Path("heads").iterdir()] == ["01.safetensors"]
    embedded.clear()
    assert statuses(result := fit()) == {"01": "up to date", "02": "fitted", "03": "fitted"}
    head = read_head(Path("heads/02.safetensors"))
    assert f"02: r {head.score:.3f} on 40 held-out seconds, and {head.average_score:.3f} for" in result.err
    assert set(statuses(fit()).values()) == {"up to date"}
    assert len(embedded) == 1
    runs[2][2][50, 0] += 0.01
    write_runs(*runs)
    assert statuses(fit()) == {"01": "up to date", "02": "up to date", "03": "fitted"}
    write_runs(runs[0], onset="1")
    assert statuses(fit()) == {"01": "fitted"}
    content = Path("heads/01.safetensors").read_bytes()
    assert not any(name.encode() in content for name in (tmp_path.name, "bold0", "film0", "runs.tsv"))


def test_a_head_is_not_scored_on_its_own_recordings_even_from_a_saved_prediction(model):
    write_runs(*noisy_runs(model, "a", [stimulus := film(0)], 3))
    head = model.fit("runs.tsv")["a"]
    model.predict(stimulus, subject=head).save("saved.npz")
    with pytest.raises(tribe.TribeError, match="fitted on"):
        model.score("runs.tsv", subject=head.save("a.safetensors"))
    with pytest.raises(tribe.TribeError, match="fitted on"):
        tribe.score("saved.npz", shutil.copy("bold0.npy", "renamed.npy"), tr=1)


def test_media_are_fitted_again_only_if_their_features_would_change(run, media_weights, embedded):
    Path("story.txt").write_text(" ".join(f"word{index % 7} and{index}" for index in range(200)))
    write_runs(("a", "story.txt", noise(0, (130, 100))), atlas="schaefer100")
    command = ("fit", "runs.tsv", "-o", "heads", "--weights", media_weights, "--json")
    assert statuses(result := run(*command)) == {"a": "fitted"}
    assert json.loads(result.out)["subjects"]["a"]["helped"] == ("did not help" not in result.err)
    assert (statuses(run(*command)), len(embedded)) == ({"a": "up to date"}, 1)
    assert statuses(run(*command, "--fast")) == {"a": "fitted"}


def test_too_little_data_is_refused_before_anything_is_embedded(fit, embedded):
    long, short = film(0), film(1, 100)
    write_runs(("a", long, noise(0, (200, 50))), *(("b", short, noise(seed, (100, 50))) for seed in (1, 2)))
    result = fit()
    assert (result.status, embedded, Path("heads").exists()) == (2, [], False)
    assert "runs.tsv: rows 3, 4: subject b: the runs cover only 100 s of distinct stimulus" in result.err


def test_only_heads_are_replaced_without_force_and_inputs_never(model, fit, embedded):
    tribe.Features.load(film(0)).save("heads/a.safetensors")
    (run,) = noisy_runs(model, "a", ["film0.npz"], 3)
    write_runs(("a", "heads/a.safetensors", run[2]))
    embedded.clear()
    assert "is an input, and inputs are never overwritten" in fit("--force").err
    write_runs(run)
    assert "is not a head that tribe wrote" in fit().err
    assert not embedded
    assert statuses(fit("--force")) == {"a": "fitted"}


def test_subjects_names_stay_within_the_folder_and_apart():
    plain = ["sub-01", "01", "Zoë K.", "日本語"]
    odd = ["../a", "..", "/a", "a/b", "a\\b", "a:b", "a_b", "a\nb", "NUL", "-a", "é", "e\u0301", "語" * 100]
    files = head_files(Path("heads"), plain + odd)
    assert [files[name].name for name in plain] == [f"{name}.safetensors" for name in plain]
    assert len({folded_name(path) for path in files.values()}) == len(files)
    for path in files.values():
        assert path.parent == Path("heads")
        assert len(path.name.encode()) < 150
        assert path.name.isprintable()
        assert not path.name.startswith((".", "-", "NUL"))


@pytest.mark.gpu
def test_a_fit_on_the_last_gpu_agrees_with_the_cpus(model, small_weights):
    device = f"cuda:{torch.cuda.device_count() - 1}"
    runs, unseen = write_runs(*noisy_runs(model, "a", [film(seed) for seed in range(3)], 2)), film(9)
    head, expected = tribe.load(small_weights, device=device).fit(runs)["a"], model.fit(runs)["a"]
    assert (head.score, head.gain) == pytest.approx((expected.score, expected.gain), abs=5e-3)
    assert mean_r(*(model.predict(unseen, subject=each).data for each in (head, expected))) > 0.995
