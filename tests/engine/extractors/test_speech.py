import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import tribe
from speech import onset_errors
from synthetic_media import tone, write_media
from tribe import TribeError, TribeWarning
from tribe.cli import main
from tribe.cli.demo import EXAMPLE
from tribe.engine.extractors.speech import quirks, vad
from tribe.engine.extractors.speech.alignment import first_frames
from tribe.engine.extractors.speech.whisper import Recogniser
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.opening import open_stimulus

WHISPER, RATE = "openai/whisper-tiny", 16000


@pytest.fixture(scope="module")
def spoken():
    """The demo's clip, and the times at which the synthesiser said its words."""
    stimulus = open_stimulus(EXAMPLE / "speech.flac")
    return next(stimulus.sound.chunks(chunks_of(stimulus.duration))), stimulus.words


@pytest.fixture
def model(media_weights):
    return tribe.load(media_weights, speech_model=WHISPER)


@pytest.fixture
def saved(tmp_path):
    return lambda wave, name="a.wav": write_media(tmp_path / name, sound=np.float32(wave)[None], rate=RATE)


def music(seconds):
    """A bass line, a melody with vibrato in the range of a voice, and a drum."""
    random, time = np.random.default_rng(0), np.arange(RATE // 4) / RATE
    beats = []
    for beat in range(4 * seconds):
        pitches = 220 * 2 ** (random.choice([0, 2, 4, 7, 9, 12]) / 12), 110 * (1 + beat // 4 % 2 / 2)
        phases = [2 * np.pi * pitch * time + np.sin(35 * time) for pitch in pitches]
        notes = sum(np.sin(k * phase) / k for phase in phases for k in range(1, 9)) * np.exp(-4 * time)
        beats.append(0.15 * notes + 0.2 * random.standard_normal(len(time)) * np.exp(-40 * time) * (beat % 2))
    return np.concatenate(beats)


def vowel_like(source, seconds, seed):
    """Notes of a `buzz` or a `hiss` through a throat's resonances, which fool the voice detector."""
    random, notes = np.random.default_rng(seed), []
    vowels = [(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480)]
    for _ in range(round(5 / seconds)):
        time = np.arange(round(RATE * seconds * random.choice([0.5, 1, 1.5]))) / RATE
        pitch = 147 * 2 ** (random.choice([0, 2, 4, 7, 9]) / 12) * (1 + 0.015 * np.sin(35 * time))
        raw = signal.sawtooth(2 * np.pi * np.cumsum(pitch) / RATE)
        raw = raw if source == "buzz" else random.standard_normal(len(time))
        resonances = zip(vowels[random.integers(4)], (1, 0.6, 0.3), strict=True)
        note = sum(gain * signal.lfilter(*signal.iirpeak(hz, hz / 90, RATE), raw) for hz, gain in resonances)
        notes.append(note * np.hanning(len(time)) ** 0.3)
    return (wave := np.concatenate(notes)) / np.abs(wave).max()


def test_speech_is_found_where_it_is(spoken):
    wave, words = spoken
    (stretches,) = vad.find_passages(wave)
    assert (stretches[0].start / RATE, stretches[-1].end / RATE) == pytest.approx(
        (words[0].start, words[-1].end), abs=0.3
    )


def test_speech_without_a_pause_is_cut_into_passages_that_whisper_can_hear(monkeypatch):
    wave = np.zeros(100 * RATE, np.float32)
    probabilities = np.random.default_rng(0).uniform(0.6, 1, len(wave) // vad.HOP)
    monkeypatch.setattr(vad, "speech_probabilities", lambda wave: probabilities)
    edges = [(run[0].start, run[-1].end) for run in vad.find_passages(wave)]
    assert all(RATE < end - start <= vad.LONGEST_PASSAGE * RATE for start, end in edges)
    assert [start for start, _ in edges] == [0, *(end for _, end in edges[:-1])]
    assert edges[-1][1] == len(wave)


@given(st.integers(1, 4), st.integers(0, 3), st.integers(0, 99))
def test_the_alignment_is_the_best_of_all(n_tokens, spare, seed):
    affinity = np.random.default_rng(seed).standard_normal((n_tokens, n_tokens + spare))

    def worth(firsts):
        return sum(affinity[i, a:b].sum() for i, (a, b) in enumerate(itertools.pairwise([*firsts, None])))

    every = [(0, *rest) for rest in itertools.combinations(range(1, n_tokens + spare), n_tokens - 1)]
    assert tuple(first_frames(affinity)) == max(every, key=worth)


@pytest.mark.downloads
@pytest.mark.parametrize("precision", ["fp32", pytest.param("fp16", marks=pytest.mark.gpu)])
def test_words_come_at_their_true_times_also_quiet_and_between_music(media_weights, spoken, saved, precision):
    wave, words = spoken
    model = tribe.load(media_weights, speech_model=WHISPER, precision=precision)
    found = model.extract(
        saved(np.concatenate([music(6), wave, music(20), wave / 10])), modalities="text"
    ).words
    true = [word._replace(start=word.start + shift) for shift in (6, 26 + len(wave) / RATE) for word in words]
    errors = np.abs(onset_errors(found, true))
    assert len(errors) >= 0.9 * max(len(true), len(found))
    assert np.median(errors) <= 0.15
    assert errors.max() < 0.5


@pytest.mark.downloads
@pytest.mark.parametrize(
    "sound",
    [
        lambda: np.zeros(5 * RATE),
        lambda: music(20),
        lambda: tone(5, RATE)[0],
        lambda: 0.1 * np.random.default_rng(0).standard_normal(5 * RATE),
    ],
    ids=["silence", "music", "siren", "noise"],
)
def test_no_words_are_invented(model, saved, sound):
    with pytest.warns(TribeWarning) as warnings:
        features = model.extract(path := saved(sound()))
    assert "no words were recognised, so there is no text" in str(warnings[0].message)
    assert (features.words, list(features.arrays)) == (None, ["audio"])
    with pytest.raises(TribeError, match="no words were recognised"):
        model.extract(path, modalities="text")


@pytest.mark.downloads
def test_another_language_is_detected_and_gets_a_warning(model):
    """The clip is two sentences from eSpeak NG."""
    for _ in ("computed", "cached"):
        with pytest.warns(
            TribeWarning, match="language is de, not English, and the model was trained on English"
        ):
            assert len(model.extract(Path(__file__).with_name("german.ogg"), modalities="text").words) > 8


@pytest.mark.downloads
def test_a_named_language_is_not_detected_and_whisper_loads_once(model, spoken, saved, counted):
    loads, detections = counted(Recogniser, "__init__"), counted(Recogniser, "language")
    for index, language in enumerate(["English", "EN"]):
        clip = saved(spoken[0][3 * RATE : (8 + index) * RATE])
        assert model.extract(clip, modalities="text", language=language).words[0].text == "Last"
    assert (len(loads), len(detections)) == (1, 0)


@pytest.mark.downloads
def test_a_passage_on_which_the_decoder_loops_is_halved_or_reported(model, spoken, saved, monkeypatch):
    words = Recogniser.words
    monkeypatch.setattr(
        Recogniser, "words", lambda *given: words(*given) if len(given[1]) < 9 * RATE else None
    )
    assert len(onset_errors(model.extract(saved(spoken[0]), modalities="text").words, spoken[1])) >= 28
    monkeypatch.setattr(Recogniser, "words", lambda *given: None)
    with pytest.warns(TribeWarning) as warnings:
        model.extract(saved(spoken[0][:-1]))
    assert "the speech at 4 to" in str(warnings[0].message)


@pytest.mark.downloads
def test_recognised_words_are_saved_for_correcting_and_corrections_are_kept(
    media_weights, spoken, saved, capsys
):
    clip = saved(spoken[0][3 * RATE : 8 * RATE])
    out, table = clip.with_suffix(".npz"), clip.with_suffix(".words.tsv")
    command = [*map(str, ["extract", clip, "-o", out, "--weights", media_weights, "--speech-model", WHISPER])]
    assert main(command) == 0
    recognised = open_stimulus(out)
    assert open_stimulus(table).words == recognised.words
    table.write_text(corrected := table.read_text().replace("river", "sea"))
    assert (main(command), table.read_text()) == (0, corrected)
    assert "words from a.words.tsv" in capsys.readouterr().err
    assert "sea" in [word.text for word in open_stimulus(out).words]
    assert not np.array_equal(open_stimulus(out).text, recognised.text)


@pytest.mark.parametrize(
    ("text", "lacks"),
    [
        ("last night the river rose", True),
        ("Last night I saw Anna", True),
        ("THE RIVER ROSE.", True),
        ("Well, " + "and then " * 30 + "we left.", True),
        ("Last night the river rose.", False),
        ("OK.", False),
    ],
)
def test_missing_case_or_punctuation_is_noticed(text, lacks):
    assert quirks.lacks_punctuation(text.split()) == lacks


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("Anna is 25. Is she?", "Anna is twenty five. Is she?"),
        ("Hello, and welcome. Anna is twenty five. Is she? Let us begin.", "Anna is twenty five. Is she?"),
        ("", "anna is twenty five is she"),
    ],
)
def test_a_second_transcript_gives_its_punctuation_and_none_of_its_words(second, expected):
    assert (
        " ".join(quirks.copy_punctuation(["anna", "is", "twenty", "five", "is", "she"], second.split()))
        == expected
    )


@pytest.mark.parametrize(
    ("text", "probability", "is_invented"),
    [
        ("Thank you.", 0.15, True),
        ("E-E-E-A-E-E", 0.7, True),
        ("Thank you.", 0.9, False),
        ("A, B, C, D.", 0.7, False),
        ("Sooo cold.", 0.7, False),
        ("Siobhan carried the piano up the stairs before dawn on Monday.", 0.1, False),
    ],
)
def test_only_a_short_unsure_text_or_a_held_note_looks_invented(text, probability, is_invented):
    assert quirks.looks_invented(text, probability) == is_invented


@pytest.mark.downloads
def test_music_that_the_voice_detector_takes_for_speech_gets_no_words(model, saved, monkeypatch):
    """On this music, Whisper writes "Thank you." with confidence."""
    monkeypatch.setattr(vad, "speech_probabilities", lambda wave: np.ones(len(wave) // vad.HOP))
    with pytest.raises(TribeError, match="no words were recognised"):
        model.extract(saved(music(8)), modalities="text", language="en")


@pytest.fixture(scope="module")
def default_whisper(media_weights):
    return tribe.load(media_weights, cache=False)


@pytest.mark.large
@pytest.mark.downloads
def test_the_default_whisper_gives_case_and_punctuation(default_whisper, spoken, saved, record_property):
    features = default_whisper.extract(saved(spoken[0]), modalities="text")
    assert features.extractors["words"].startswith("openai/whisper-large-v3-turbo")
    expected = [word.text.replace("neighbour", "neighbor") for word in spoken[1]]
    assert [word.text.replace("neighbour", "neighbor") for word in features.words] == expected
    record_property("median", error := float(np.median(np.abs(onset_errors(features.words, spoken[1])))))
    assert error < 0.08


@pytest.mark.large
@pytest.mark.downloads
def test_the_default_whisper_keeps_a_few_words_in_noise(default_whisper, spoken, saved):
    wave = spoken[0][round(3.8 * RATE) : round(5.62 * RATE)]
    noisy = wave + 0.5 * wave.std() * np.random.default_rng(0).standard_normal(len(wave))
    words = default_whisper.extract(saved(noisy), modalities="text", language="en").words
    assert [word.text.strip(",.") for word in words[:4]] == ["Last", "night", "the", "river"]


@pytest.mark.large
@pytest.mark.downloads
@pytest.mark.parametrize(
    ("source", "seconds", "seed"), [("buzz", 0.2, 0), ("buzz", 0.5, 1), ("hiss", 0.2, 2), ("hiss", 0.4, 4)]
)
def test_the_default_whisper_invents_no_words(default_whisper, saved, source, seconds, seed):
    wave = np.float32(vowel_like(source, seconds, seed))
    assert vad.find_passages(wave), "this sound must get past the voice detector"
    with pytest.raises(TribeError, match="no words were recognised"):
        default_whisper.extract(saved(wave), modalities="text", language="en")
