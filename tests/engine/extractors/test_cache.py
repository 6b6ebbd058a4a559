"""The cache as a user sees it: the files that a run writes, and the work that its progress reports."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stand_ins
import tribe
from oracles import worst_error
from synthetic_media import tone, write_film, write_media
from tribe import TribeError, TribeWarning

WORDS = [("Hello", 0.25, 0.5), ("there.", 1.0, 0.5)]


@pytest.fixture
def written():
    """Give a function that counts the text, audio and video entries written since it was last called."""
    seen = set()

    def count():
        new = {(path, path.stat().st_ino, path.stat().st_mtime_ns) for path in entries()} - seen
        seen.update(new)
        kinds = [path.parts[-3] for path, *_ in new]
        return [kinds.count(kind) for kind in ("text", "audio", "video")]

    return count


@pytest.fixture
def film(tmp_path):
    return write_film(tmp_path / "a.mkv")


def entries():
    return sorted(Path(os.environ["TRIBE_CACHE_DIR"]).rglob("*.npz"))


def assert_same(a, b):
    assert a.arrays.keys() == b.arrays.keys()
    assert all(np.array_equal(a.arrays[name], b.arrays[name]) for name in a.arrays)


def extract_and_count(model, path, **options):
    """Return the features, and the steps of work reported: blocks of text, chunks of sound and clips.

    Cached chunks and clips are not reported, but cached blocks are.
    """
    steps = []
    return model.extract(path, progress=lambda done, total: steps.append(done), **options), len(steps)


def test_the_key_is_the_content_and_not_the_path(media_weights, small_backbones, film, tmp_path, written):
    first, steps = extract_and_count(tribe.load(media_weights), film, words=WORDS)
    assert (written(), steps) == ([1, 1, 1], 1 + 1 + 4)
    moved = shutil.copytree(small_backbones.video, tmp_path / "moved")
    model = tribe.load(media_weights, video_model=moved)
    second, steps = extract_and_count(model, shutil.copy(film, tmp_path / "b.mkv"), words=WORDS)
    assert_same(second, first)
    assert (written(), steps) == ([0, 0, 0], 1)
    earlier = [(text, start - 0.2, 0.1) for text, start, _ in WORDS]
    _, steps = extract_and_count(model, write_film(film, 1.5), words=earlier)
    assert (written(), steps) == ([0, 1, 1], 1 + 1 + 3)
    _, steps = extract_and_count(model, film, words=[("Goodbye", 0, 1)])
    assert (written(), steps) == ([1, 0, 0], 1)


def test_cached_features_do_not_need_the_backbones_weights(media_weights, small_backbones, film, hub):
    def downloaded():
        return list(Path(os.environ["HF_HUB_CACHE"]).rglob("model.safetensors"))

    names = {f"{role}_model": f"lab/{role}" for role in ("text", "audio", "video")}
    for name in names.values():
        hub.publish(name, getattr(small_backbones, name.removeprefix("lab/")))
    first = tribe.load(media_weights, **names).extract(film, words=WORDS)
    assert len(downloaded()) == 3
    shutil.rmtree(os.environ["HF_HUB_CACHE"])
    assert_same(tribe.load(media_weights, **names).extract(film, words=WORDS), first)
    assert downloaded() == []


def test_other_weights_revisions_precision_or_layers_are_other_entries(
    media_weights, small_backbones, film, tmp_path, hub
):
    def clips(weights=media_weights, **options):
        model = tribe.load(weights, **{"precision": "fp32"} | options)
        return extract_and_count(model, film, modalities="video")[1]

    changed = shutil.copytree(small_backbones.video, tmp_path / "changed")
    content = (changed / "model.safetensors").read_bytes()
    (changed / "model.safetensors").write_bytes(content[:-4] + bytes(4))
    hub.publish("lab/video", small_backbones.video)
    hub.publish("lab/video", changed, "next")
    config = shutil.copytree(media_weights, tmp_path / "deeper") / "config.yaml"
    config.write_text(config.read_text().replace("- 0.5\n", "- 0.0\n").replace("- 0.75\n", "- 0.0\n"))
    variants = [{}, {"precision": "bf16"}, {"weights": config.parent}]
    variants += [{"video_model": name} for name in (changed, "lab/video", "lab/video@next")]
    assert [clips(**options) for options in variants * 2] == [4] * 6 + [0] * 6


def test_a_long_text_keeps_the_entries_that_an_edit_does_not_touch(media_weights, tmp_path, written):
    words, model = stand_ins.prose(1060), tribe.load(media_weights)
    for last, blocks in (("end", 3), ("other", 1)):
        (tmp_path / "a.txt").write_text(" ".join([*words, last]))
        assert model.extract(tmp_path / "a.txt").text.any(axis=(0, 1)).all()
        assert written() == [blocks, 0, 0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, other: b"",
        lambda content, other: content[:-40],
        lambda content, other: content[:250] + bytes([content[250] ^ 1]) + content[251:],
        lambda content, other: other,
    ],
)
def test_a_damaged_entry_is_computed_again(media_weights, film, written, damage):
    model = tribe.load(media_weights)
    first, contents = model.extract(film, words=WORDS), [path.read_bytes() for path in entries()]
    for index, path in enumerate(entries()):
        path.write_bytes(damage(contents[index], contents[index - 1]))
    written()
    for expected in ([1, 1, 1], [0, 0, 0]):
        assert_same(model.extract(film, words=WORDS), first)
        assert written() == expected


def test_finished_chunks_outlast_an_interruption(media_weights, tmp_path, written):
    sound, model = write_media(tmp_path / "a.wav", sound=tone(91, 8000), rate=8000), tribe.load(media_weights)

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.extract(sound, modalities="audio", progress=interrupt)
    assert written() == [0, 1, 0]
    features, chunks = extract_and_count(model, sound, modalities="audio")
    assert (features.audio.shape[2], chunks, written()) == (182, 1, [0, 1, 0])


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_run_resumes_within_a_chunk_while_another_process_shares_the_cache(media_weights, tmp_path):
    film = write_film(tmp_path / "a.mkv", 6, sound=False)
    code = f"""
import os, warnings, tribe
warnings.simplefilter("error", tribe.TribeWarning)
from tribe.engine.extractors.video import job as video
video.SAVE_INTERVAL = 0
def progress(done, total):
    if total - done <= 5:
        os.kill(os.getpid(), {int(signal.SIGKILL)})
tribe.load({str(media_weights)!r}).extract({str(film)!r}, modalities="video", progress=progress)
"""
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in "ab"]
    assert [process.wait() for process in processes] == [-signal.SIGKILL] * 2
    resumed, clips = extract_and_count(tribe.load(media_weights), film, modalities="video")
    assert clips in (4, 5)  # the later process may have begun where the other was killed
    fresh = tribe.load(media_weights, cache=False).extract(film, modalities="video")
    assert worst_error(resumed.video, fresh.video) < 1e-5


def test_a_file_that_changes_while_it_is_read_leaves_nothing_under_its_old_digest(media_weights, film):
    def swap(done, total):
        write_film(film, 1.5)

    with pytest.raises(TribeError, match="changed while it was being read"):
        tribe.load(media_weights).extract(film, words=WORDS, progress=swap)
    assert {path.parts[-3] for path in entries()} <= {"text"}  # which does not depend on the file


def test_without_a_cache_nothing_is_kept(media_weights, film):
    model = tribe.load(media_weights, cache=False)
    (first, steps), (second, steps_again) = (extract_and_count(model, film, words=WORDS) for _ in range(2))
    assert_same(first, second)
    assert (steps, steps_again, entries()) == (6, 6, [])


def test_a_cache_that_cannot_be_written_costs_one_warning(media_weights, film):
    with pytest.warns(TribeWarning, match="cannot be written") as warnings:
        assert len(tribe.load(media_weights, cache_dir=film / "below").extract(film, words=WORDS).arrays) == 3
    assert len([warning for warning in warnings if warning.category is TribeWarning]) == 1
    with pytest.raises(TribeError, match="is not a folder"):
        tribe.load(media_weights, cache_dir=film)
