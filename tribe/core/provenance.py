"""What made a prediction: its weights, its stimulus and its settings."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any

from tribe.core.errors import TribeError
from tribe.core.marks import DAMAGED_RECORD
from tribe.core.text import with_names_decoded


@dataclass(frozen=True)
class Provenance:
    """What made a prediction. Any field is None if it is unknown, as for a plain `.npy` file.

    Attributes
    ----------
    weights : str or None
        The name of the checkpoint, such as `facebook/tribev2`.
    revision : str or None
        The checkpoint's commit on the Hugging Face hub.
    licence : str or None
        The checkpoint's licence.
    untrained : bool or None
        True if the weights are seeded noise.
    made_up : bool or None
        True if the features come from no real stimulus.
    subject : str or None
        `average`, or the name of the individual that was predicted. For a fitted head, the start of its hash
        follows, as in `sub-01 (head 1a2b3c4d)`.
    modalities : tuple of str or None
        The modalities that the network was given.
    stimulus : str or None
        The names of the input files, separated by commas.
    stimulus_sha256 : str or None
        The SHA-256 of those files' bytes, one file after the other, and of any words given in Python.
    backend : str or None
        `triton` or `torch`.
    precision : str or None
        The precision in which the network ran.
    software : str or None
        The version of tribe.
    extractors : dict of str to str, or None
        The model and precision behind each modality's features. The key `words` gives the words' source.
    weights_sha256 : str or None
        A hash of the weights' values, which is the same in every file format.
    media_sha256 : str or None
        The SHA-256 of the video, sound or image alone, also if it was predicted through a feature file.
    tiling : str or None
        `seamless` or `reference`: how the network's windows were joined.
    video_tiling : str or None
        The same for the chunks in which the video's features were extracted.
    fast : bool or None
        True if the features were extracted with `fast=True`.
    fast_error : dict of str to float, or None
        For each modality that was approximated, the RMS error of a sample of its features, as a fraction of
        their variation over time.
    framing : str or None
        `centre` if the model saw the picture's central square, or `whole` if it saw all of it.
    head_sha256 : str or None
        The hash of the fitted head, if one was used.
    fitted_on : tuple of str or None
        The digests of the recordings that this head was fitted on. `score` refuses them.

    Examples
    --------
    >>> model.predict({"audio": audio}).provenance.modalities
    ('audio',)
    """

    weights: str | None = None
    revision: str | None = None
    licence: str | None = None
    untrained: bool | None = None
    made_up: bool | None = None
    subject: str | None = None
    modalities: tuple[str, ...] | None = None
    stimulus: str | None = None
    stimulus_sha256: str | None = None
    backend: str | None = None
    precision: str | None = None
    software: str | None = None
    extractors: dict[str, str] | None = field(default=None, hash=False)
    weights_sha256: str | None = None
    media_sha256: str | None = None
    tiling: str | None = None
    video_tiling: str | None = None
    fast: bool | None = None
    fast_error: dict[str, float] | None = field(default=None, hash=False)
    framing: str | None = None
    head_sha256: str | None = None
    fitted_on: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        check_fast_error(self.fast_error)
        # Models are named after their files, and under the C locale those names arrive undecoded.
        for name in ("weights", "stimulus", "extractors"):
            object.__setattr__(self, name, with_names_decoded(getattr(self, name)))

    @property
    def is_unknown(self) -> bool:
        """True if nothing shows that TRIBE v2 made the values, as for another program's array."""
        return self.weights is None and self.untrained is None and self.made_up is None

    @property
    def caveat(self) -> str | None:
        """The reason why the numbers say nothing about a brain, or None if they do."""
        causes = {"UNTRAINED weights": self.untrained, "MADE-UP features": self.made_up}
        return ", ".join(cause for cause, applies in causes.items() if applies) or None

    @property
    def has_fp8_video(self) -> bool:
        return str((self.extractors or {}).get("video")).endswith(" in fp8")

    @property
    def stimulus_files(self) -> list[str]:
        """The file names in `stimulus`. A name may hold commas, so only a comma after a suffix ends one."""
        return re.findall(r"(.+?(?:\.\w+|\Z))(?:, |\Z)", self.stimulus or "", re.DOTALL)

    def merge(self, subcortical: "Provenance") -> "Provenance":
        """Return the provenance of this cortical prediction after a subcortical one is merged into it."""
        common = Provenance.shared_by([self, subcortical])
        pairs = {
            name: (getattr(self, name), getattr(subcortical, name))
            for name in ("weights", "revision", "licence", "weights_sha256")
        }
        joined: dict[str, Any] = {
            name: first if first == second else f"{first or 'unknown'} + {second or 'unknown'}"
            for name, (first, second) in pairs.items()
        }
        joined["weights_sha256"] = joined["weights_sha256"] if all(pairs["weights_sha256"]) else None
        return replace(self, untrained=common.untrained, made_up=common.made_up, **joined)

    def minus(self, other: "Provenance") -> "Provenance":
        """Return the provenance of a difference. It names both stimuli, and keeps the marks of either."""
        both = (self, other)
        common = Provenance.shared_by(both)
        errors = [each.fast_error for each in both if each.fast_error]
        largest = {name: max(each.get(name, 0) for each in errors) for error in errors for name in error}
        in_fp8 = [
            {"video": each.extractors["video"]} for each in both if each.extractors and each.has_fp8_video
        ]
        return replace(
            common,
            stimulus=", ".join(dict.fromkeys(filter(None, (self.stimulus, other.stimulus)))) or None,
            fast_error=largest or None,
            framing="whole" if "whole" in (self.framing, other.framing) else common.framing,
            extractors={**(common.extractors or {}), **next(iter(in_fp8), {})} or None,
        )

    @classmethod
    def shared_by(cls, sources: "Iterable[Provenance]") -> "Provenance":
        """Keep the fields on which all sources agree. One is enough for `untrained`, `made_up` and `fast`."""
        listed, common = list(sources), dict[str, Any]()
        for name in (column.name for column in fields(cls)):
            values = [getattr(source, name) for source in listed]
            is_flagged = name in ("untrained", "made_up", "fast") and any(values)
            common[name] = is_flagged or (values[0] if values.count(values[0]) == len(values) else None)
        # Each stimulus's words come from a file of its own, and the backbones that they share still count.
        first, *others = (source.extractors or {} for source in listed)
        shared = {role: name for role, name in first.items() if all(x.get(role) == name for x in others)}
        common["extractors"] = shared or None
        # What is derived from a head's prediction has seen its recordings too.
        digests = dict.fromkeys(digest for source in listed for digest in source.fitted_on or ())
        common["fitted_on"] = tuple(digests) or None
        return cls(**common)


def check_fast_error(errors: Any) -> dict[str, float] | None:
    """Return the errors of `--fast` as a stored record has them, or raise if the record is damaged."""
    if errors is None or (isinstance(errors, dict) and all(isinstance(x, Real) for x in errors.values())):
        return errors
    raise TribeError(DAMAGED_RECORD)


def describe_fast_error(errors: Mapping[str, float]) -> str:
    """Return the errors of `--fast` as text, such as "video 11%, text 2.3%"."""
    return ", ".join(f"{name} {error:.{0 if error >= 0.1 else 1}%}" for name, error in errors.items())
