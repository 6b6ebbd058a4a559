import json
import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import tribe
import tribe_weights
from checkpoints import DIMS, random_features, write_checkpoint
from tribe_weights import WeightsError
from tribe_weights.config import read_config
from tribe_weights.schema import expected_shapes
from tribe_weights.untrained import FEATURE_DIMS, untrained


def predicted(weights):
    return tribe.load(weights, device="cpu").predict(random_features()).data


@pytest.mark.parametrize("layout", ["ckpt", "safetensors"])
@pytest.mark.parametrize("build_args", [True, False])
def test_every_layout_gives_the_same_result(tmp_path, small_weights, layout, build_args):
    folder = write_checkpoint(tmp_path / "w", layout=layout, build_args=build_args)
    assert np.array_equal(predicted(folder), predicted(small_weights))


def test_other_file_names_and_the_lightning_prefix(tmp_path, small_weights):
    folder = write_checkpoint(tmp_path / "w", layout="safetensors")
    tensors = load_file(folder / "model.safetensors")
    save_file({f"model.{name}": x for name, x in tensors.items()}, folder / "best.safetensors")
    (folder / "model.safetensors").rename(tmp_path / "elsewhere")
    (folder / "build_args.json").rename(folder / "best_build_args.json")
    for name in (folder, str(folder / "best.safetensors")):
        assert tribe_weights.load(name).config.features["text"].groups == 2
        assert np.array_equal(predicted(name), predicted(small_weights))


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float16, 3e-3), (torch.bfloat16, 2e-2)])
def test_half_precision_files(tmp_path, small_weights, dtype, limit):
    def narrow(tensors):
        tensors.update({name: tensor.to(dtype) for name, tensor in tensors.items()})

    got, expected = (
        predicted(write_checkpoint(tmp_path / "w", layout="safetensors", edit=narrow)),
        predicted(small_weights),
    )
    assert 0 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < limit


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_files_saved_on_windows(tmp_path, small_weights, encoding):
    folder = write_checkpoint(tmp_path / "w", layout="safetensors")
    for name in ("config.yaml", "build_args.json"):
        (folder / name).write_text((folder / name).read_text(), encoding=encoding, newline="\r\n")
    assert tribe_weights.load(folder).config == tribe_weights.load(small_weights).config


@pytest.mark.parametrize(
    ("dims", "outputs", "has_build_args", "file_bytes"),
    [
        (FEATURE_DIMS, 20484, True, 708_856_138),
        (FEATURE_DIMS, 8808, False, 613_171_482),
        ({"text": (1, 2048), "audio": (1, 1024), "video": (1, 1024)}, 20484, True, 698_254_048),
    ],
    ids=["main", "subcortical", "mini"],
)
def test_the_published_checkpoints_sizes(shared, dims, outputs, has_build_args, file_bytes):
    text = (shared / "golden/model/published_config.yaml").read_text()
    arguments = {"feature_dims": dims, "n_outputs": outputs, "n_output_timesteps": 100}
    shapes = expected_shapes(read_config(text, arguments, {"predictor.weights": (1, 2048, outputs)}))
    tensors = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    origin = tribe_weights.Origin("published")
    checkpoint = tribe_weights.Checkpoint.validated(
        tensors, text, arguments if has_build_args else None, origin
    )
    assert len(tensors) == 108
    assert 0 < file_bytes - 4 * checkpoint.n_parameters < 50_000  # the archive's own overhead
    assert (checkpoint.config.outputs, checkpoint.config.subjects) == (outputs, {})
    assert checkpoint.config.input_channels == sum(groups * width for groups, width in dims.values())


def test_untrained_has_the_published_size_and_says_what_it_is():
    checkpoint = tribe_weights.load("untrained")
    assert (checkpoint.n_parameters, checkpoint.origin.untrained) == (177_205_397, True)
    other = untrained({"audio": (1, 8)})
    assert other.tensors["projectors.audio.weight"].shape == (1152, 8)
    assert torch.equal(other.tensors["low_rank_head.weight"], checkpoint.tensors["low_rank_head.weight"])


def test_converted_weights_stand_alone_and_keep_their_origin(tmp_path):
    folder = write_checkpoint(tmp_path / "mine", subject_rows=4)
    original = tribe_weights.load(folder)
    tribe_weights.save(original, tmp_path / "one.safetensors")
    converted = tribe_weights.load(tmp_path / "one.safetensors")
    assert (converted.config, converted.origin) == (original.config, tribe_weights.Origin("mine"))
    assert np.array_equal(predicted(tmp_path / "one.safetensors"), predicted(folder))


def test_a_later_format_version_is_refused(tmp_path):
    save_file(
        {"x": torch.zeros(1)}, tmp_path / "w.safetensors", {"tribe_weights": json.dumps({"version": 2})}
    )
    with pytest.raises(WeightsError, match="format version 2; upgrade"):
        tribe_weights.load(tmp_path / "w.safetensors")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda w: w.pop("encoder.final_norm.g"), r"encoder\.final_norm\.g is missing"),
        (lambda w: w.pop("predictor.weights"), r"predictor\.weights is missing"),
        (lambda w: w.update(extra=torch.zeros(1)), "extra is unexpected"),
        (lambda w: w.update({"predictor.bias": torch.zeros(50)}), r"shape \(50,\) instead of \(1, 50\)"),
        (
            lambda w: w.update({"predictor.weights": torch.zeros(7, 40, 50)}),
            "7 subject rows, but the config has 3",
        ),
        (lambda w: w.update({"predictor.bias": torch.zeros(1, 50, dtype=torch.int8)}), "quantised"),
    ],
)
def test_wrong_tensors_are_named(tmp_path, edit, message):
    with pytest.raises(tribe.TribeError, match=rf"best\.ckpt: .*{message}"):
        tribe.load(write_checkpoint(tmp_path / "w", edit=edit))


def test_a_missing_projector_is_not_taken_for_a_masked_modality(tmp_path):
    masked = {"dims": DIMS | {"audio": None}, "build_args": False}
    assert tribe_weights.load(
        write_checkpoint(tmp_path / "a", {"data.features_to_mask": ["audio"]}, **masked)
    )
    with pytest.raises(WeightsError, match=r"projectors\.audio\.weight is missing"):
        tribe_weights.load(write_checkpoint(tmp_path / "b", **masked))


@pytest.mark.parametrize(("layout", "name"), [("ckpt", "best.ckpt"), ("safetensors", "model.safetensors")])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "cut off"),
        (lambda content: content[:-1], "cut off"),
        (lambda content: b"", "is empty"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:9c79\n", "git lfs pull"),
        (lambda content: b"<!DOCTYPE html><title>Sign in</title>", "neither a safetensors file nor"),
    ],
)
def test_damaged_files_are_explained(tmp_path, layout, name, damage, message):
    file = write_checkpoint(tmp_path / "w", layout=layout) / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(WeightsError, match=f"{name} .*{message}"):
        tribe_weights.load(file.parent)


def test_missing_pieces_are_explained(tmp_path):
    with pytest.raises(WeightsError, match="no such file or folder"):
        tribe_weights.load(str(tmp_path / "absent"))
    with pytest.raises(WeightsError, match="holds no weights"):
        tribe_weights.load(tmp_path)
    (write_checkpoint(tmp_path / "w") / "config.yaml").unlink()
    with pytest.raises(WeightsError, match=r"no config\.yaml beside it"):
        tribe_weights.load(tmp_path / "w")


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_runs_from_a_checkpoint_or_its_config(tmp_path):
    folder, trace = write_checkpoint(tmp_path / "w"), tmp_path / "ran"
    with (folder / "config.yaml").open("a") as config:
        config.write(f"hook: !!python/object/apply:os.mkdir ['{trace}']\n")
    assert tribe_weights.load(folder).config.hidden == 96
    torch.save({"state_dict": {}, "hook": MakesFolder(trace)}, folder / "best.ckpt")
    with pytest.raises(WeightsError, match="could run code"):
        tribe_weights.load(folder)
    assert not trace.exists()


@pytest.fixture(scope="module", params=["ckpt", "safetensors"])
def scratch_weights(request, tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("fuzz") / "w", layout=request.param)
    file = tribe_weights.load(folder).files[0]
    return file, file.read_bytes()


@given(position=st.integers(-2000, 5000), byte=st.integers(0, 255))
def test_a_changed_byte_loads_or_is_explained(scratch_weights, position, byte):
    file, content = scratch_weights
    changed = bytearray(content)
    changed[position] = byte
    file.unlink()  # earlier examples may still map it
    file.write_bytes(changed)
    try:
        outcome = tribe_weights.load(file).config.outputs == 50
    except WeightsError as error:
        outcome = file.name in str(error)
    assert outcome


def test_weights_written_over_while_loaded_are_noticed(tmp_path):
    file = write_checkpoint(tmp_path / "w") / "best.ckpt"
    model = tribe.load(file, device="cpu")
    assert model.predict(random_features()).provenance.weights == "w"
    file.write_bytes(b"shorter than what is mapped")
    with pytest.raises(tribe.TribeError, match="has changed since it was loaded"):
        model.predict(random_features())
