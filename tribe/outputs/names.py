"""The names of the files that come with an output: its hemispheres, its sidecar and its extra maps."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tribe.outputs.registry import format_of
from tribe_weights.config import MODALITIES

ABLATION_TAGS = {modality: f"ablate-{modality}" for modality in MODALITIES}
_RGB_TAG = "ablate-rgb"
_SIDE_IN_NAME = re.compile(r"\.[LR](?=\.\w+\.(?i:gii)$)|(?<=hemi-)[LR](?=[_.])")


def name_in_folder(stem: str, suffix: str) -> str:
    """Return an output's name. A GIFTI pair goes by its left file, as the stem may end in .L or .R."""
    return f"{stem}.L.{suffix}" if suffix.endswith(".gii") else f"{stem}.{suffix}"


def stem_of(path: Path) -> str:
    """Return the name without its format's whole suffix: `a` for `a.nii.gz`."""
    return path.name[: -len(format_of(path).suffix)]


def sidecar_of(path: Path) -> Path:
    return path.with_name(stem_of(path) + ".json")


def mask_of(path: Path) -> Path:
    return path.with_name(stem_of(path) + "_mask.nii.gz")


def add_tag(path: Path, tag: str, new_suffix: str | None = None) -> Path:
    """Return the name of a related file: `a_t.nii.gz` for `a.nii.gz` and the tag `t`."""
    stem, suffix = stem_of(path), path.name[len(stem_of(path)) :]
    if label := re.search(r"^sub-.*_desc-[A-Za-z0-9]+(?=_)", stem):  # BIDS allows no addition at the end
        stem = label[0] + _bids_label(tag) + stem[label.end() :]
    else:
        side = stem[-2:] if format_of(path).kind == "gifti" and stem.endswith((".L", ".R")) else ""
        stem = f"{stem.removesuffix(side)}_{tag}{'' if new_suffix else side}"
    return path.with_name(stem + (new_suffix or suffix))


def add_tag_to_all(paths: Iterable[Path], tag: str) -> list[Path]:
    """Add `tag` to each path. A `.surf.gii` and a `.md` are dropped, because they hold no values."""
    return [add_tag(path, tag) for path in paths if format_of(path).suffix not in (".surf.gii", ".md")]


def hemisphere_files(path: Path) -> dict[str, Path]:
    """Return a GIFTI's two files under `L` and `R`, or any other format's one file under an empty key."""
    if format_of(path).kind != "gifti":
        return {"": path}
    name, end = path.name, len(stem_of(path))
    if sides := list(_SIDE_IN_NAME.finditer(name)):
        before, after = name[: sides[-1].end() - 1], name[sides[-1].end() :]
    else:
        before, after = name[:end] + ".", name[end:]
    return {side: path.with_name(before + side + after) for side in "LR"}


def with_ablations(paths: Sequence[Path]) -> list[Path]:
    """Return these paths, followed by every path that `--ablate` could add to them."""
    ablations = [path for tag in ABLATION_TAGS.values() for path in add_tag_to_all(paths, tag)]
    return [*paths, *ablations, ablation_picture_of(paths[0])]


def ablation_picture_of(path: Path) -> Path:
    """Return the name of the picture that colours the cortex by modality. It is one for all formats."""
    picture = add_tag(path, _RGB_TAG, ".png")
    return picture.with_name(
        re.sub(r"^(sub-.*_task-[^_]+)_.*(_desc-[^_]+)_.*", r"\1\2_bold.png", picture.name)
    )


def is_ablation(path: Path) -> bool:
    stem = stem_of(path)
    return any(stem.endswith(f"_{tag}") or f"{_bids_label(tag)}_" in stem for tag in ABLATION_TAGS.values())


def files_of(paths: Iterable[Path]) -> list[Path]:
    """Return every file that these outputs consist of, with both hemispheres and with sidecars."""
    return list(dict.fromkeys(file for path in paths for file in _files_of_one(path)))


def planned_files(paths: Sequence[Path], *, ablate: bool, with_mask: bool) -> list[Path]:
    """Return every file that saving one series to these paths can write."""
    masks = [mask_of(path) for path in paths if with_mask and format_of(path).is_volume]
    return [*files_of(with_ablations(paths) if ablate else paths), *masks]


def _bids_label(tag: str) -> str:
    return tag.title().replace("-", "")


def _files_of_one(path: Path) -> Iterator[Path]:
    yield from hemisphere_files(path).values()
    if format_of(path).is_volume:
        yield sidecar_of(path)
