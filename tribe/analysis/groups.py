"""Read a group of predictions, one at a time. Each is reduced to a few values as soon as it is read."""

import hashlib
import math
import os
import reprlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tribe.analysis.sources import Entry, find_entries, is_searched, name_of, time_written
from tribe.brain.anatomy import outside_medial_wall
from tribe.core.arrays import Array
from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.files import PathName, as_path
from tribe.core.progress import long_step
from tribe.core.provenance import Provenance
from tribe.core.series import TimeWindow
from tribe.core.spaces import Space
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.prediction import Prediction, load_prediction

PredictionLike = Prediction | PathName
Reducer = Callable[[Prediction, slice], Any]  # given a prediction and the time points that count

_RESPONSE, _DIFFERENCE = "a response", "a difference"


class Member(NamedTuple):
    """What a group keeps of one prediction."""

    label: str  # for messages
    entry: Entry  # without its source, which may be a whole prediction
    values: Any  # what it was reduced to
    kind: str  # such as "a response"
    space: Space
    seconds: float  # the length of its whole stimulus
    excerpt: TimeWindow | None
    repetition_time: float | None  # None if the file does not say
    clock: str
    provenance: Provenance
    identities: frozenset[object]  # two members that share one of these are the same stimulus
    file: Path | None
    inputs: tuple[Path, ...]

    @property
    def span(self) -> TimeWindow:
        """The seconds of the stimulus that the prediction holds."""
        return self.excerpt or (0.0, self.seconds)

    @property
    def length(self) -> float:
        return self.span[1] - self.span[0]


@dataclass(frozen=True)
class Group:
    """The predictions on one side of a contrast, or in a summary: one for each stimulus."""

    name: str
    members: list[Member]
    pairs_by_name: bool  # True for a folder or a pattern

    @classmethod
    def read(cls, source: Any, default_name: str, window: TimeWindow | None, reduce: Reducer) -> "Group":
        """Read a prediction, its file, a folder or pattern of them, or a list of any of those."""
        name, entries = name_of(source, default_name), find_entries(source)
        # An iterator may make its predictions as it goes, and listing it would hold them all.
        listed = entries if isinstance(source, Iterator) else list(entries)
        return cls(name, read_members(listed, name, window, reduce), is_searched(source))

    @property
    def space(self) -> Space:
        return self.members[0].space

    @property
    def values(self) -> Array:
        """The members' values, with a row for each stimulus."""
        return np.stack([member.values for member in self.members])

    def paired_with(self, other: "Group") -> "Group":
        """Return this group in the other's order. Folders and patterns pair by name, lists by position."""
        other_keys, keys = ([member.entry.key for member in group.members] for group in (other, self))
        if not (self.pairs_by_name and other.pairs_by_name):
            are_lists = not (self.pairs_by_name or other.pairs_by_name)
            if len(keys) != len(other_keys) or (are_lists and keys != other_keys):
                raise TribeError(
                    f"{len(other_keys)} and {len(keys)} distinct predictions cannot be paired by position"
                )
            return self
        by_key = dict(zip(keys, self.members, strict=True))
        if unpaired := sorted(by_key.keys() ^ set(other_keys)):
            raise TribeError(
                f"pairs go by name, and {other.name} and {self.name} differ in {reprlib.repr(unpaired)}"
            )
        if not len(by_key) == len(keys) == len(other_keys):
            raise TribeError(
                f"the wildcards of {other.name} and {self.name} do not tell the pairs apart; use a single *"
            )
        return replace(self, members=[by_key[key] for key in other_keys])


def as_prediction(source: Any) -> Prediction:
    if isinstance(source, Prediction):
        return source
    if isinstance(source, str | os.PathLike):
        return load_prediction(source)
    raise TribeError(f"a {type(source).__name__} is not a prediction; give a tribe.Prediction or its file")


def mean_over_time(prediction: Prediction, rows: slice) -> Array:
    """Return each vertex's mean over these time points, with 0 on the medial wall."""
    with np.errstate(invalid="ignore"):
        means = prediction.data[rows].mean(axis=0, dtype=np.float64)
    return np.where(outside_medial_wall(prediction.space), means, 0).astype(np.float32)


def read_members(
    entries: Iterable[Entry], name: str, window: TimeWindow | None, reduce: Reducer
) -> list[Member]:
    """Read and reduce each entry, and keep one member for each stimulus."""
    members: list[Member] = []
    with long_step(f"Reading {name}") as report:
        for done, entry in enumerate(entries):
            if isinstance(entries, list):
                report(done, len(entries))
            if member := _read_member(entry, name, window, reduce, members[0].space if members else None):
                members.append(member)
    if any(member.kind == _RESPONSE for member in members):  # a difference may have been saved among them
        members = [member for member in members if member.kind == _RESPONSE or not member.entry.is_found]
    if not members:
        raise TribeError(f"{name} holds no predictions as .npz or .npy; predict with --format npz")
    if other := next((member for member in members if member.kind != members[0].kind), None):
        raise TribeError(
            f"{members[0].label} is {members[0].kind}, but {other.label} is {other.kind}; give one kind, or "
            "name their folder, in which only the responses count"
        )
    members = _one_for_each_stimulus(members, name)
    if window:
        _warn_if_shorter(members, name, window)
    return members


def _read_member(
    entry: Entry, name: str, window: TimeWindow | None, reduce: Reducer, space: Space | None
) -> Member | None:
    """Return None for a map or an ablation that was only found. The prediction is freed on return."""
    prediction = as_prediction(entry.source)
    file = None if prediction is entry.source else as_path(entry.source)
    if entry.is_found and prediction.quantity and not prediction.is_difference:
        return None
    with prefix_errors(label := str(file or f"{name}[{entry.key}]")):
        if space and prediction.space.size != space.size:
            raise TribeError(f"it has {prediction.space.size} vertices, and those before it {space.size}")
        responses = prediction.without_padding()
        WriteContext(responses, SaveOptions()).check_finite()
        values = reduce(responses, responses.rows_within(window) if window else slice(None))
    states_tr = not prediction.provenance.is_unknown or prediction.repetition_time != 1
    return Member(
        label,
        entry._replace(source=None),
        values,
        _kind_of(prediction),
        prediction.space,
        prediction.stimulus_end,
        prediction.excerpt,
        prediction.repetition_time if states_tr else None,
        prediction.clock,
        prediction.provenance,
        _identities_of(prediction),
        file,
        prediction.inputs,
    )


def _kind_of(prediction: Prediction) -> str:
    if prediction.is_map:
        return "a map"
    if prediction.is_difference:
        return _DIFFERENCE
    return f"an ablation ({prediction.quantity})" if prediction.quantity else _RESPONSE


def _identities_of(prediction: Prediction) -> frozenset[object]:
    provenance = prediction.provenance
    identities: set[object] = {
        provenance.stimulus_sha256 or hashlib.sha256(np.ascontiguousarray(prediction.data).data).digest()
    }
    # Feature files that were extracted from one clip need not have the same bytes.
    if provenance.media_sha256 and (prediction.words or "text" not in (provenance.modalities or ())):
        identities.add((provenance.media_sha256, hashlib.sha256(ascii(prediction.words).encode()).digest()))
    return frozenset(identities)


def _one_for_each_stimulus(members: list[Member], name: str) -> list[Member]:
    """Keep the newest prediction of each stimulus. Counted twice, a stimulus would make noise significant.

    Excerpts of one stimulus count apart, unless they overlap.
    """
    seen, kept = defaultdict[object, list[TimeWindow]](list), set[int]()
    for index in sorted(range(len(members)), key=lambda i: (time_written(members[i].file), i), reverse=True):
        identities, excerpt = members[index].identities, members[index].excerpt
        start, end = span = excerpt or (0.0, math.inf)
        if not any(start < until and since < end for key in identities for since, until in seen[key]):
            kept.add(index)
        if index in kept or not excerpt:  # a copy can show that two hashes are of one stimulus
            for key in identities:
                seen[key].append(span)
    if older := [member.label for index, member in enumerate(members) if index not in kept]:
        warn(
            f"{name}: each stimulus counts once, as its newest prediction; {len(older)} of {len(members)} "
            f"are left out, such as {older[0]}"
        )
    return [members[index] for index in sorted(kept)]


def _warn_if_shorter(members: list[Member], name: str, window: TimeWindow) -> None:
    counts = {
        "begin": sum(member.span[0] > window[0] for member in members),
        "end": sum(member.span[1] < window[1] < math.inf for member in members),
    }
    for verb, count in counts.items():
        if count:
            warn(
                f"{count} of the {len(members)} in {name} {verb} within the window, so fewer time "
                "points count"
            )
