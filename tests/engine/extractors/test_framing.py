import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tribe
from tribe.engine.extractors.video.frames import resize_and_crop


def picture(shape=(36, 64), corner=None):
    pixels = np.full((*shape, 3), 100, np.uint8)
    if corner:
        pixels[corner] = 255
    return pixels


@pytest.mark.parametrize("shape", [(360, 640), (640, 360), (300, 300), (20, 30)])
@pytest.mark.parametrize("corner", [(0, 0), (0, -1), (-1, 0), (-1, -1)])
def test_only_whole_framing_shows_the_pixel_in_each_corner(shape, corner):
    for framing, is_seen in (("centre", False), ("whole", True)):
        plain, marked = (resize_and_crop(picture(shape, each), 256, framing) for each in (None, corner))
        assert (plain.digest != marked.digest) == is_seen


@pytest.mark.parametrize(("shape", "rows"), [((360, 640), slice(56, 200)), ((1, 9000), slice(127, 128))])
def test_a_whole_frame_keeps_its_shape_on_black(shape, rows):
    expected = np.zeros((256, 256, 3), np.uint8)
    expected[rows] = 100
    np.testing.assert_array_equal(resize_and_crop(picture(shape), 256, "whole").pixels, expected)


def test_the_framing_is_cached_apart_and_kept_in_feature_files(media_weights, tmp_path):
    model, image = tribe.load(media_weights, device="cpu"), tribe.Stimulus(image=picture(), duration=1)
    centre, whole = model.extract(image), model.extract(image, framing="whole")
    assert not np.allclose(centre.video, whole.video)
    np.testing.assert_array_equal(model.extract(image).video, centre.video)
    whole.save(tmp_path / "whole.npz")
    direct, (outcome,) = model.predict(image, framing="whole"), model.predict_many([image], framing="whole")
    for prediction in (direct, outcome.prediction, model.predict(tmp_path / "whole.npz")):
        assert prediction.provenance.framing == "whole"
        np.testing.assert_array_equal(prediction.data, direct.data)
    np.testing.assert_array_equal(model.embed(image, framing="whole"), model.embed(whole))
    with pytest.raises(tribe.TribeError, match="not extracted with --framing whole"):
        model.predict(centre, framing="whole")
    with pytest.raises(tribe.TribeError, match="framing 'center' is unknown"):
        model.extract(image, framing="center")


def test_a_run_shows_each_picture_as_it_would_be_shown_alone(media_weights, tmp_path):
    Image.fromarray(picture()).save(tmp_path / "a.png")
    (tmp_path / "events.tsv").write_text("onset\tduration\tstim_file\n0\t1\ta.png\n")
    model = tribe.load(media_weights, device="cpu")
    run = model.extract(tmp_path / "events.tsv", framing="whole")
    alone = model.extract(tmp_path / "a.png", duration=1, framing="whole")
    np.testing.assert_array_equal(run.video[..., 0], alone.video[..., 0])


def test_a_folder_is_redone_for_another_framing_and_the_two_are_not_mixed(run, media_weights):
    Path("in").mkdir()
    Image.fromarray(picture()).save("in/a.png")
    command = ("predict", "in", "-o", "out/", "--format", "npz", "--duration", 1, "--weights", media_weights)
    assert run(*command).status == 0
    (receipt,) = Path("out/.tribe").glob("?/*.json")
    assert "framing" not in json.loads(receipt.read_text())["settings"]["options"]
    centre = tribe.load_prediction("out/a.npz")
    assert run(*command, "--framing", "whole").status == 0
    whole = tribe.load_prediction("out/a.npz")
    assert (centre.provenance.framing, whole.provenance.framing) == ("centre", "whole")
    with pytest.raises(tribe.TribeError, match="differ in framing"):
        tribe.contrast(centre, whole)
