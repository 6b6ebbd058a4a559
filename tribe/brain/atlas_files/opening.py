"""Open the atlas that a user names: a built-in one, or files of their own."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tribe.brain.atlas import Atlas, load_builtin_atlas
from tribe.brain.atlas_files import annot, label_lists, surfaces, volumes
from tribe.brain.hemispheres import find_pair, without_side
from tribe.core.errors import TribeError
from tribe.core.files import PathName, as_path
from tribe.core.options import ATLASES
from tribe.core.text import name_as_text

AtlasName = PathName | Sequence[PathName]  # a name, a file, a pair of files, or a volume and its label list

_PAIRED = {".annot": annot.read_hemisphere} | dict.fromkeys(
    (".label.gii", ".label.gii.gz", ".gii"), surfaces.read_gifti_hemisphere
)
_CIFTI, _VOLUMES = ".dlabel.nii", (".nii.gz", ".nii")


def open_atlas(atlas: AtlasName) -> Atlas:
    listed = [atlas] if isinstance(atlas, str | os.PathLike) or not isinstance(atlas, Iterable) else atlas
    names = [str(name) for name in listed]
    if len(names) == 1 and not os.path.isfile(as_path(names[0])):
        names = [name.strip() for name in names[0].split(",")]
    if len(names) == 1 and names[0].lower() in ATLASES:
        return load_builtin_atlas(names[0].lower())
    names.sort(key=lambda name: _suffix(name) in label_lists.SUFFIXES)  # a label list comes second
    paths, (suffix, *others) = [as_path(name) for name in names], [_suffix(name) for name in names] or [""]
    if suffix in _PAIRED and all(other == suffix for other in others):
        left, right = find_pair(paths)
        both = _PAIRED[suffix](left, "L").followed_by(_PAIRED[suffix](right, "R"))
        return replace(both, name=name_as_text(without_side(left.name[: -len(suffix)])), files=(left, right))
    if suffix == _CIFTI and not others:
        opened = replace(surfaces.read_cifti(paths[0]), files=(paths[0],))
    elif suffix in _VOLUMES and (not others or (len(others) == 1 and others[0] in label_lists.SUFFIXES)):
        opened = volumes.read_volume(paths[0], paths[1] if others else label_lists.find_beside(paths[0]))
    else:
        raise TribeError(
            f"atlas {','.join(names)!r} is unknown; choose one of {', '.join(ATLASES)}, or give a NIfTI in "
            "MNI space, a .dlabel.nii, or a .label.gii or .annot pair"
        )
    return replace(opened, name=name_as_text(paths[0].name[: -len(suffix)]))


def is_volume(atlas: Atlas) -> bool:
    return bool(atlas.files) and _suffix(atlas.files[0].name) in _VOLUMES


def _suffix(name: str) -> str:
    known = (*_PAIRED, _CIFTI, *_VOLUMES, *label_lists.SUFFIXES)
    return next((suffix for suffix in known if name.lower().endswith(suffix)), "")
