import json
import struct
import zlib

import nibabel
import numpy as np
import pytest

from tribe import Prediction, TribeError
from tribe.core.provenance import Provenance
from tribe.outputs.formats import gzip_stream, nifti

AFFINE = [[-2, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]]
DATA = np.random.default_rng(0).standard_normal((11, 20484), dtype=np.float32)


def test_the_header_as_it_is_on_disk(tmp_path):
    Prediction(DATA[:2], repetition_time=1.25).save(tmp_path / "b.nii")
    with (tmp_path / "b.nii").open("rb") as file:
        header = nibabel.Nifti1Header.from_fileobj(file)
    assert (header.get_data_shape(), header.get_data_dtype()) == ((91, 109, 91, 2), np.float32)
    assert header["pixdim"][:5].tolist() == [-1, 2, 2, 2, 1.25]
    expected = {
        "vox_offset": 352,
        "scl_slope": 1,
        "scl_inter": 0,
        "xyzt_units": 10,
        "toffset": 0,
        "intent_code": 0,
    }
    assert {key: header[key] for key in expected} == expected
    for affine, code in (header.get_qform(coded=True), header.get_sform(coded=True)):
        assert (affine.tolist(), code) == (AFFINE, 4)
    assert b"Converted by tribe" in header["descrip"].item()
    assert (tmp_path / "b.nii").stat().st_size == 352 + 2 * 4 * 91 * 109 * 91


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("with_isal", [True, False])
def test_compressed_is_the_plain_file_in_one_gzip_member(tmp_path, monkeypatch, threads, with_isal):
    monkeypatch.setattr(nifti, "thread_count", lambda: threads)
    if not with_isal:
        monkeypatch.setattr(gzip_stream, "isal_zlib", None)
    Prediction(DATA).save(tmp_path / "b.nii", tmp_path / "b.nii.gz")
    decompressor = zlib.decompressobj(wbits=31)  # verifies the CRC and the length
    assert decompressor.decompress((tmp_path / "b.nii.gz").read_bytes()) == (tmp_path / "b.nii").read_bytes()
    assert (decompressor.eof, decompressor.unused_data) == (True, b"")


def test_the_gzip_length_wraps_at_4_gib(tmp_path):
    piece = memoryview(bytes(2**26))
    with (tmp_path / "long.gz").open("wb") as file:
        assert len(list(gzip_stream.write_gzip(file, lambda index: piece, 65, n_threads=2))) == 65
    assert struct.unpack("<I", (tmp_path / "long.gz").read_bytes()[-4:]) == (2**26,)


def test_the_image_in_memory_is_the_one_on_disk(tmp_path):
    prediction = Prediction(DATA[:3], repetition_time=2)
    prediction.save(tmp_path / "b.nii.gz")
    image, loaded = prediction.to_nifti(), nibabel.load(tmp_path / "b.nii.gz")
    assert np.array_equal(image.dataobj, loaded.dataobj)
    assert image.header.binaryblock == loaded.header.binaryblock


def test_more_volumes_than_nifti1_can_count_make_a_nifti2(tmp_path, monkeypatch):
    assert np.iinfo(nibabel.Nifti1Header()["dim"].dtype).max == nifti.MAX_NIFTI1_VOLUMES
    expected = Prediction(DATA[:3]).to_nifti()
    monkeypatch.setattr(nifti, "MAX_NIFTI1_VOLUMES", 2)
    Prediction(DATA[:3]).save(tmp_path / "b.nii.gz")
    loaded = nibabel.load(tmp_path / "b.nii.gz")
    assert (type(loaded), loaded.affine.tolist()) == (nibabel.Nifti2Image, AFFINE)
    assert np.array_equal(loaded.dataobj, expected.dataobj)


@pytest.mark.parametrize(
    ("untrained", "made_up"), [(False, False), (True, False), (False, True), (True, True)]
)
def test_meaningless_numbers_are_marked_in_header_and_sidecar(tmp_path, untrained, made_up):
    Prediction(DATA[:1], provenance=Provenance(untrained=untrained, made_up=made_up)).save(tmp_path / "b.nii")
    sidecar = json.loads((tmp_path / "b.json").read_text())
    assert (sidecar["Untrained"], sidecar["MadeUpFeatures"]) == (untrained, made_up)
    for text in (sidecar["Description"], nibabel.load(tmp_path / "b.nii").header["descrip"].item().decode()):
        assert ("UNTRAINED" in text, "MADE-UP" in text, "predict" in text) == (untrained, made_up, True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            DATA[:, :8802],
            "20484 vertices .* 8808 subcortical voxels at each time point, not 8802",
        ),
        (DATA * np.nan, "NaN"),
    ],
)
def test_what_makes_no_volume_is_refused(tmp_path, data, message):
    with pytest.raises(TribeError, match=rf"b\.nii: .*{message}"):
        Prediction(data).save(tmp_path / "b.nii")
    assert list(tmp_path.iterdir()) == []
