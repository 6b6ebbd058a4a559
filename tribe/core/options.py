"""The choices that the API and the command line share. This module stays quick to import."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tribe.core.errors import TribeError

if TYPE_CHECKING:
    from os import PathLike

    from tribe.core.heads import FittedHead, HeadFile

# An index or name in the weights, a fitted head or its file, or None for the average subject.
Subject: TypeAlias = "int | str | PathLike[str] | FittedHead | HeadFile | None"

BACKENDS = ("auto", "triton", "torch")
PRECISIONS = ("auto", "fp32", "fp16", "bf16", "fp8")
ATLASES = ("hcp", "hcp22", "desikan", "yeo7", "yeo17", "schaefer100", "schaefer200", "schaefer400")
NIFTI_DTYPES = ("float32", "int16")
TILINGS = ("seamless", "reference")
FRAMINGS = ("centre", "whole")
CLOCKS = ("stimulus", "scanner")
# Close to large-v3, which transcribed the training data, at half its size and a fraction of its time.
SPEECH_MODEL = "openai/whisper-large-v3-turbo"


class ExtractOptions(NamedTuple):
    """How features are computed. The fields are arguments of `Model.extract`."""

    tiling: str = TILINGS[0]
    fast: bool = False
    framing: str = FRAMINGS[0]


class PredictOptions(NamedTuple):
    """What to predict from a stimulus. The fields are arguments of `Model.predict`."""

    subject: Subject = None
    modalities: list[str] | None = None
    ablate: bool = False
    tiling: str = TILINGS[0]
    fast: bool = False
    framing: str = FRAMINGS[0]

    @property
    def extracting(self) -> ExtractOptions:
        return ExtractOptions(self.tiling, self.fast, self.framing)


def check_choice(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise TribeError(f"{name} {value!r} is unknown; choose from {', '.join(choices)}")


def check_extract_options(tiling: str, framing: str) -> None:
    check_choice("tiling", tiling, TILINGS)
    check_choice("framing", framing, FRAMINGS)


def check_runtime_options(device: str, backend: str, precision: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[1-9]?[0-9])?", device):
        raise TribeError(f"device {device!r} is unknown; choose from auto, cpu, cuda, cuda:0, cuda:1..., mps")
    check_choice("backend", backend, BACKENDS)
    check_choice("precision", precision, PRECISIONS)


def parse_modalities(modalities: str | Iterable[str] | None) -> list[str] | None:
    """Return the names in `"audio,video"` or in a list, in lower case. None stays None and means all."""
    from tribe_weights.config import MODALITIES

    if modalities is None:
        return None
    names = modalities.split(",") if isinstance(modalities, str) else list(modalities) or [""]
    names = [str(name).strip().lower() for name in names]
    for name in names:
        check_choice("modality", name, MODALITIES)
    return names
