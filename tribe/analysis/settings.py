"""Check that the predictions in a contrast or a summary were made alike, so that only their stimuli differ.

The model has no noise, so any other difference would come out as a significant effect. A setting that a file
does not record agrees with every other.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

from tribe.analysis.groups import Group, Member
from tribe.core.errors import TribeError
from tribe.inputs.media.chunks import chunks_of

_SIMILAR_LENGTH = 0.1  # the share by which the groups' mean lengths may differ without a remark


def _tiling(member: Member) -> str | None:
    """Return the tiling, or None where it makes no difference. A file that has none used `reference`."""
    provenance = member.provenance
    if provenance.is_unknown or len(chunks_of(member.seconds)) == 1:
        return None
    return provenance.tiling or "reference"


def _video_tiling(member: Member) -> str | None:
    provenance = member.provenance
    if not _tiling(member) or "video" not in (provenance.modalities or ()):
        return None
    return provenance.video_tiling if provenance.tiling else "reference"


def _video_precision(member: Member) -> str | None:
    if "video" not in (member.provenance.extractors or {}):
        return None
    return "fp8" if member.provenance.has_fp8_video else "16 or 32 bits"


def _framing(member: Member) -> str | None:
    """Return None if there is no picture. A file that does not say was made from the central square."""
    provenance = member.provenance
    return (provenance.framing or "centre") if "video" in (provenance.modalities or ()) else None


def _approximation(member: Member) -> str | None:
    """Return None if `--fast` found nothing to approximate, since exact features then agree with both."""
    provenance = member.provenance
    if provenance.fast_error:
        return "--fast"
    return "exact features" if provenance.extractors and not provenance.fast else None


_SETTINGS: dict[str, Callable[[Member], object]] = {
    "subject": lambda member: member.provenance.subject,
    "TR": lambda member: member.repetition_time,
    "clock": lambda member: member.clock,
    "tiling": _tiling,
    "tiling of the video": _video_tiling,
    "precision of the video": _video_precision,
    "approximation": _approximation,
    "framing": _framing,
}


def check_uniform(members: Sequence[Member], name: str) -> None:
    """Raise unless the predictions of one group were all made alike."""
    if differences := _differences(members):
        setting, detail = next(iter(differences.items()))
        raise TribeError(f"{name} mixes predictions that differ in {setting}: {detail}; predict them alike")


def check_settings(a: Group, b: Group, *, mixed: bool) -> list[str]:
    """Raise if a group mixes settings, or the groups differ without `mixed`. Return the differences."""
    for group in (a, b):
        check_uniform(group.members, group.name)
    differences = _differences([*a.members, *b.members])
    # Rounding is noise across different stimuli, but a consistent effect in two versions of the same ones.
    members_of_a = {key: member for member in a.members for key in member.identities}
    for second in b.members if len(a.members) > 1 else ():
        for first in (members_of_a[key] for key in second.identities if key in members_of_a):
            if conflict := _first_conflict([first, second], lambda member: member.provenance.precision):
                differences["precision"] = conflict
    if differences and not mixed:
        setting, detail = next(iter(differences.items()))
        raise TribeError(
            f"{a.name} and {b.name} differ in {setting}: {detail}. That alone would show as an effect; "
            "predict them alike, or use --mixed (mixed=True) if you mean to compare it"
        )
    return list(differences)


def describe_confounds(a: Group, b: Group) -> list[str]:
    """Return what else tells the two groups' stimuli apart, and is therefore part of the effect."""
    remarks = []
    modalities = [
        " or ".join(
            sorted({"+".join(m.provenance.modalities) for m in group.members if m.provenance.modalities})
        )
        for group in (a, b)
    ]
    if all(modalities) and modalities[0] != modalities[1]:
        remarks.append(f"modalities ({modalities[0]} against {modalities[1]})")
    lengths = [sum(member.length for member in group.members) / len(group.members) for group in (a, b)]
    if abs(lengths[0] - lengths[1]) > _SIMILAR_LENGTH * max(lengths):
        remarks.append(f"length ({lengths[0]:.1f} s against {lengths[1]:.1f} s)")
    return remarks


def _differences(members: Sequence[Member]) -> dict[str, str]:
    """Return each setting in which the members differ, with an example."""
    conflicts = {name: _first_conflict(members, read) for name, read in _SETTINGS.items()}
    return {
        name: detail for name, detail in ({"weights": _other_weights(members)} | conflicts).items() if detail
    }


def _first_conflict(members: Sequence[Member], read: Callable[[Member], object]) -> str | None:
    examples = {value: member.label for member in reversed(members) if (value := read(member)) is not None}
    return (
        " and ".join(f"{label} has {value}" for value, label in list(examples.items())[:2])
        if len(examples) > 1
        else None
    )


def _other_weights(members: Sequence[Member]) -> str | None:
    """Compare by the weights' hashes where both files record one, and otherwise by name and revision."""
    examples = {
        (m.provenance.weights_sha256, m.provenance.weights, m.provenance.revision): m for m in members
    }
    for first, second in combinations(examples, 2):
        pairs = [(x, y) for x, y in zip(first, second, strict=True) if x and y]
        if any(x != y for x, y in (pairs[:1] if first[0] and second[0] else pairs)):
            return " and ".join(
                f"{examples[key].label} has {key[1]} ({(key[0] or key[2] or 'no hash')[:8]})"
                for key in (first, second)
            )
    return None
