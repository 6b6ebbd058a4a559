"""Recordings on fs_LR and in parcels, their headers and their digests."""

import gzip
import json
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.cifti2.cifti2_axes import BrainModelAxis, LabelAxis, SeriesAxis

from tribe import Prediction, TribeError, TribeWarning
from tribe.brain.atlas import load_builtin_atlas
from tribe.brain.atlas_files.opening import open_atlas
from tribe.brain.meshes import FS_LR
from tribe.brain.resampling import cortex_of
from tribe.brain.surface import fsaverage5
from tribe.core.spaces import CORTEX
from tribe.inputs.recording_files.text import read_numbers
from tribe.inputs.recordings import probe_recording, read_recording

PREDICTION = Prediction(np.random.default_rng(0).standard_normal((4, 20484), np.float32))
SERIES = PREDICTION.data[:, :100].copy()
IS_CORTEX = fsaverage5().cortex


@pytest.fixture(autouse=True)
def in_tmp_path(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def read(source, atlas="schaefer100"):
    return read_recording(source, CORTEX, None, atlas=atlas)


def probe(source, atlas="schaefer100"):
    return probe_recording(source, CORTEX, None, atlas=atlas)


def greyordinates():
    left, right = (
        BrainModelAxis.from_mask(cortex_of(FS_LR, side[0]), f"Cortex{side}") for side in ("Left", "Right")
    )
    return left + right + BrainModelAxis.from_mask(np.ones((2, 2, 2)), "ThalamusLeft", np.eye(4))


def test_fmripreps_91k_cifti_with_its_sidecar():
    brain, stem = greyordinates(), "sub-01_task-a_space-fsLR_den-91k_bold"
    by_structure = np.repeat([1, 2, 99], [29696, 29716, 8]) * np.array([[1], [3]], np.float32)
    nibabel.Cifti2Image(by_structure, (SeriesAxis(0, 0.8, 2), brain)).to_filename(f"{stem}.dtseries.nii")
    Path(f"{stem}.json").write_text(json.dumps({"RepetitionTime": 0.8, "StartTime": 0.36}))
    recording = read(f"{stem}.dtseries.nii")
    assert (recording.tr, recording.start, recording.parcels) == (0.8, 0.36, None)
    is_right = np.isclose(recording.values, np.repeat([[1, 2], [3, 6]], 10242, axis=1), 1e-5)
    assert is_right[:, IS_CORTEX].mean() > 0.99
    assert not recording.values[~is_right].any()


def test_a_cifti_with_the_voxel_sizes_of_0_that_hcps_files_have():
    (path,) = PREDICTION.save("a.dtseries.nii")
    content = path.read_bytes()
    header = nibabel.Nifti2Header(content[:540])
    header["pixdim"] = 0
    path.write_bytes(header.binaryblock + content[540:])
    assert np.array_equal(read(path).values, PREDICTION.data * IS_CORTEX)
    path.write_bytes(content.replace(b'<CIFTI Version="2', b'<CIFTI Version="1'))
    with pytest.raises(TribeError, match="it is CIFTI-1; convert it"):
        probe(path)


def test_an_atlas_on_fs_lr_keeps_the_columns_of_its_subcortical_parcels():
    values = np.repeat([3, 1, 2], [29696, 29716, 8])[None].astype(np.float32)
    table = {number: (name, (0, 0, 0, 1)) for number, name in enumerate(["???", "R_a", "thalamus", "L_a"])}
    nibabel.Cifti2Image(values, (LabelAxis(["x"], [table]), greyordinates())).to_filename("x.dlabel.nii")
    assert open_atlas("x.dlabel.nii").regions == ("L_a", "R_a")
    parcels = read(SERIES[:, :3], "x.dlabel.nii").parcels
    assert (set(parcels.columns[:10242]), set(parcels.columns[10242:])) == ({-1, 2}, {-1, 0})


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.func.gii", "gifti"), ("a.dtseries.nii", "cifti"), ("a.npz", "array")],
)
def test_the_probe_tells_what_reading_finds(name, kind):
    path = PREDICTION.save(name, tr=2)[0]
    header, recording = probe(path), read(path)
    assert (header.kind, header.n_volumes, header.tr) == (kind, len(recording.values), 2)


def test_the_probe_reads_no_values():
    volume = nibabel.Nifti1Image(
        np.zeros((100, 100, 100, 9), np.uint8), np.eye(4)
    )  # more than is read at once
    Path("a.nii.gz").write_bytes(gzip.compress(volume.to_bytes(), 1)[:-20])
    assert (probe("a.nii.gz").kind, probe("a.nii.gz").n_volumes) == ("volume", 9)
    left = PREDICTION.save("a.func.gii")[0]
    left.write_bytes(left.read_bytes()[:20000])
    assert probe(left).n_volumes == 4
    with pytest.raises(TribeError, match=r"a\.L\.func\.gii: the file is cut off or damaged"):
        read(left)


@pytest.mark.parametrize(("numbers", "column"), [((1, 2, 3), 2), ((10, 20, 30), 2), ((1, 2, 5), 4)])
def test_algonauts_layout_with_a_parcel_that_reaches_no_vertex(numbers, column):
    volume = np.zeros((46, 55, 46), np.int16)
    volume[:22, 3:], volume[24:, 3:], volume[0, 0, 0] = numbers[0], numbers[2], numbers[1]
    atlas = f"sub-01_space-MNI152NLin2009cAsym_parcel-{numbers[2]}_desc-dseg_parcellation.nii.gz"
    nibabel.Nifti1Image(volume, nibabel.affines.from_matvec(4 * np.eye(3), (-90, -126, -72))).to_filename(
        atlas
    )
    with h5py.File("bold.h5", "w") as file:
        file["ses-001_task-s01e01a"], file["ses-002_task-s01e01b"] = SERIES, SERIES[:, : column + 1]
    with pytest.warns(TribeWarning, match="1 of its 3 labels reach no vertex"):
        recording = read("bold.h5:ses-002_task-s01e01b", atlas)
    assert np.array_equal(recording.values, SERIES[:, : column + 1])
    assert np.flatnonzero(recording.parcels.reached).tolist() == [0, column]
    means = recording.parcels.average(np.repeat([[5.0, 7.0]], 10242, axis=1))
    np.testing.assert_allclose(means[0, [0, 1, column]], [5, np.nan, 7], 1e-6)
    spread = recording.parcels.spread(np.arange(column + 1))
    assert (np.nanmax(spread[:10242]), np.nanmin(spread[10242:])) == (0, column)
    assert np.isnan(spread[~IS_CORTEX]).all()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("", "several arrays; write FILE.h5:KEY with one of .*ses-1_task-a"),
        (":task-b", "no array named task-b; .* one of ses-2_task-b"),
        (":link/x", "is a link to data elsewhere"),
        (":outside", "stored in other files"),
        (":empty", "never written"),
        (":ses-2_task-b", "99 columns, and the atlas schaefer100 has 100"),
    ],
)
def test_an_hdf5_key_that_cannot_be_used(key, message):
    with h5py.File("a.h5", "w") as file:
        file["ses-1_task-a"], file["ses-2_task-b"] = SERIES, SERIES[:, 1:]
        file["link"] = h5py.ExternalLink("b.h5", "/")
        file.create_dataset("outside", data=SERIES, external="values.bin")
        file.create_dataset("empty", (4, 100), "f4")
    with pytest.raises(TribeError, match=f"a\\.h5.*{message}"):
        probe(f"a.h5{key}")


def test_columns_go_by_their_names():
    regions = load_builtin_atlas("hcp").regions[::-1]
    np.savetxt(
        "a.tsv", PREDICTION.data[:, :361], delimiter="\t", header="\t".join(["time", *regions]), comments=""
    )
    recording = read("a.tsv", "hcp")
    assert np.array_equal(recording.values, PREDICTION.data[:, 1:361])
    is_v1 = recording.parcels.columns == regions.index("L_V1")
    assert np.array_equal(np.flatnonzero(is_v1), load_builtin_atlas("hcp").entries[0].vertices)
    with pytest.raises(TribeError, match="differ in which side comes first"):
        read(recording.values, "hcp")
    with pytest.raises(TribeError, match=r"\(volumes, parcels\) with the atlas"):
        read("a.tsv", None)
    np.savetxt("b.csv", SERIES, delimiter=",", header=",".join(["17Networks_LH_x"] * 100), comments="")
    with pytest.raises(TribeError, match="17-network order"):
        read("b.csv")


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.sampled_from([("\t", "."), (",", "."), (";", ","), ("\t", ","), (" ", ".")]),
    st.sampled_from([None, ["a", "b", "c"], ["0", "1", "2"]]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_table_as_programs_save_it(tmp_path_factory, marks, header, encoding, newline):
    rows = [["n/a", "-0.5", "2"], ["1e3", "0.25", "3"]]
    lines = [marks[0].join(row).replace(".", marks[1]) for row in ([header] if header else []) + rows]
    path = tmp_path_factory.getbasetemp() / "parcels.csv"
    path.write_bytes(newline.join([*lines, "", ""]).encode(encoding))
    values, names = read_numbers(path)
    np.testing.assert_array_equal(values, [[np.nan, -0.5, 2], [1000, 0.25, 3]])
    assert names == header


def test_a_bad_cell_does_not_turn_the_first_volume_into_a_header():
    Path("a.csv").write_text("0.5,#DIV/0!,-1\n1,2,3\n")
    with pytest.raises(TribeError, match="volume 1 has '#DIV/0!', which is no number"):
        read("a.csv")


def test_the_digest_survives_another_name_compression_container_and_scale():
    np.save("a.npy", SERIES)
    np.savez_compressed("b.npz", series=4 * SERIES, tr=1.49)
    with h5py.File("c.h5", "w") as file:
        file.create_dataset("run/1", data=SERIES, dtype="f8", compression="gzip")
    assert len({read(name).digest for name in ("a.npy", "b.npz", "c.h5", "c.h5:/run/1")}) == 1
    assert read(SERIES[::-1]).digest != read(SERIES).digest
    left, right = PREDICTION.save("a.func.gii")
    for path in (left, right):
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    assert read(left).digest == read(f"{left}.gz").digest
