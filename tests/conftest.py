import os
import uuid
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from filelock import FileLock
from huggingface_hub import constants
from hypothesis import settings
from numpy.lib import NumpyVersion

from checkpoints import (
    BACKBONE_DIMS,
    extractor_settings,
    random_features,
    write_checkpoint,
    write_full_size_checkpoint,
)
from reference_data import DATA
from stand_in_hub import StandInHub
from tribe.cli import main

GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read once, when Triton is imported
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not GPU:
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("downloads") and constants.HF_HUB_OFFLINE:
        pytest.skip("needs the hub, and HF_HUB_OFFLINE is set")


@pytest.fixture(autouse=True)
def _nothing_from_the_environment(monkeypatch, tmp_path_factory):
    for name in ("TRIBE_WEIGHTS", "FSLDIR", "NILEARN_DATA", "NILEARN_SHARED_DATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("tribe.brain.subcortex.NILEARN_HOME", str(tmp_path_factory.getbasetemp() / "absent"))
    monkeypatch.setattr("tribe.core.progress.NOTICE_SECONDS", 3600)  # or a slow test would say more
    monkeypatch.setenv("TRIBE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex))


@pytest.fixture
def record_property(record_property):
    """Record values as text. A NumPy number would crash the worker that sends its report."""
    return lambda name, value: record_property(name, str(value))


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    """An empty stand-in for the hub and an empty cache, for this process and its children."""
    server, home = StandInHub(), tmp_path_factory.mktemp("hub-home")
    for name, value in {"HF_ENDPOINT": server.url, "HF_HOME": home, "HF_HUB_CACHE": home / "hub"}.items():
        monkeypatch.setenv(name, str(value))
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    overrides = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
    }
    for name, value in overrides.items():
        monkeypatch.setattr(constants, name, value)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def device():
    """Where Triton kernels run: the GPU, or the CPU through the interpreter."""
    triton = pytest.importorskip("triton")
    if not GPU and triton.__version__.startswith("3.6.") and NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("the interpreter of Triton 3.6 needs NumPy before 2.4")
    return torch.device("cuda" if GPU else "cpu")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data. Without it a test is skipped, or fails if CI=true."""
    if not (DATA / "golden").is_dir():
        message = f"the reference data is not in {DATA}; set TRIBE_TEST_DATA"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(message)
    return DATA


@pytest.fixture(scope="session")
def subcortical_mask(shared):
    return shared / "golden/brain/HarvardOxford-sub-maxprob-thr50-2mm.nii.gz"


@pytest.fixture(scope="session")
def full_weights(tmp_path_factory):
    """The full-size seeded checkpoint, written once for all workers."""
    root = tmp_path_factory.getbasetemp()
    folder = Path(root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "full-size"
    with FileLock(f"{folder}.lock"):
        if not (folder / "best.ckpt").exists():
            write_full_size_checkpoint(folder)
    return folder


@pytest.fixture(scope="session")
def small_backbones(tmp_path_factory):
    """Folders with two blocks each, of the widths in `checkpoints.BACKBONE_DIMS`."""
    import stand_ins

    root, blocks = tmp_path_factory.mktemp("backbones"), {"num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"hidden_size": 32, "num_key_value_heads": 1, "intermediate_size": 48, "vocab_size": 400}
    audio = {"hidden_size": 16, "intermediate_size": 24}
    video = {"hidden_size": 48, "crop_size": 32, "pred_hidden_size": 12, "pred_num_hidden_layers": 1}
    return SimpleNamespace(
        text=stand_ins.save_text_model(root / "text", blocks | text),
        audio=stand_ins.save_audio_model(root / "audio", blocks | audio),
        video=stand_ins.save_video_model(root / "video", blocks | video),
    )


@pytest.fixture(scope="session")
def media_weights(small_backbones, tmp_path_factory):
    """A small cortical network whose config names the small backbones."""
    folder = tmp_path_factory.mktemp("weights") / "media"
    return write_checkpoint(folder, extractor_settings(small_backbones), dims=BACKBONE_DIMS, outputs=20484)


@pytest.fixture(scope="session")
def small_weights(tmp_path_factory):
    """A small network with 50 outputs."""
    return write_checkpoint(tmp_path_factory.mktemp("weights") / "small")


@pytest.fixture(scope="session")
def cortical_weights(tmp_path_factory):
    """A small network with all 20,484 outputs."""
    return write_checkpoint(tmp_path_factory.mktemp("weights") / "cortical", outputs=20484)


@pytest.fixture
def run(capsys, monkeypatch, tmp_path, cortical_weights):
    """Run `tribe` in a folder that holds clip.npz, with small weights as the default."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRIBE_WEIGHTS", str(cortical_weights))
    monkeypatch.setattr("tribe.cli.console.LOG_INTERVAL", np.inf)  # or a slow run would say more
    np.savez("clip.npz", **random_features(5))

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def files(tmp_path):
    """All but the receipts."""
    return lambda: sorted(
        path.relative_to(tmp_path).as_posix()
        for path in tmp_path.rglob("*")
        if path.is_file() and ".tribe" not in path.parts
    )
