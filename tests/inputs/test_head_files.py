import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tribe import TribeError
from tribe.core.heads import FittedHead
from tribe.inputs.heads import open_subject, read_head

HEAD = FittedHead("sub-01", 0.3, 0.2, 1, np.eye(3, 5), np.ones(3), "weights", "a" * 64, ("b" * 64,), "c", 60)


@pytest.fixture
def path(tmp_path):
    return HEAD.save(tmp_path / "head.safetensors")


def rewrite(path, arrays=None, **fields):
    with safe_open(path, "numpy") as file:
        record = json.loads(file.metadata()["tribe"])
    save_file(load_file(path) | (arrays or {}), path, {"tribe": json.dumps(record | fields)})


def test_a_head_is_read_back_whole_and_its_file_holds_no_path(path, tmp_path):
    head = read_head(path)
    assert (head.sha256, head.score, head.recordings) == (HEAD.sha256, 0.3, HEAD.recordings)
    assert head.save(tmp_path / "again.safetensors").read_bytes() == path.read_bytes()
    assert tmp_path.name.encode() not in path.read_bytes()


@pytest.mark.parametrize("subject", [None, 2, "2", "average", "study/ada"])
def test_names_and_indices_are_not_files(subject):
    assert open_subject(subject) == subject


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "format version 2; upgrade tribe"),
        ({"format": "features"}, "not a head"),
        ({"gain": -1.0}, "entry is damaged"),
        ({"gain": float("nan")}, "entry is damaged"),
        ({"recordings": "abc"}, "entry is damaged"),
        ({"recordings": []}, "cut off or damaged"),
        ({"arrays": {"change": np.full((3, 5), np.nan, np.float32)}}, "its change holds NaN"),
        ({"arrays": {"change": np.ones((3, 5), np.float32)}}, "cut off or damaged"),
        ({"arrays": {"change": np.ones((3, 0), np.float32)}}, "cut off or damaged"),
        ({"arrays": {"centre": np.ones(3, np.int8)}}, "cut off or damaged"),
    ],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(TribeError, match=f"head.safetensors: .*{message}"):
        read_head(path)


def test_a_huge_or_missing_file_is_refused(path, monkeypatch):
    monkeypatch.setattr("tribe.inputs.heads.MAX_HEAD_BYTES", 100)
    with pytest.raises(TribeError, match="beyond a head's limit of 100"):
        read_head(path)
    with pytest.raises(TribeError, match=r"absent\.safetensors: no such file"):
        open_subject("absent.safetensors")


def test_any_changed_byte_or_cut_is_refused_or_harmless(path):
    content = path.read_bytes()

    @given(st.integers(0, len(content) - 1), st.integers(0, 255), st.booleans())
    def check(position, byte, is_cut):
        path.write_bytes(content[:position] + (b"" if is_cut else bytes([byte]) + content[position + 1 :]))
        try:
            head = read_head(path)
        except TribeError:
            return
        assert head.sha256 == HEAD.sha256

    check()


def test_saving_replaces_only_a_head_unless_forced(path, tmp_path):
    replace(HEAD, gain=2).save(path)
    assert read_head(path).gain == 2
    save_file({"mine": np.ones(2)}, path)
    with pytest.raises(TribeError, match="is not a head that tribe wrote"):
        HEAD.save(path)
    assert list(load_file(path)) == ["mine"]
    assert read_head(HEAD.save(path, force=True)).gain == 1
    with pytest.raises(TribeError, match=r"saved as \.safetensors"):
        HEAD.save(tmp_path / "head.npz")
