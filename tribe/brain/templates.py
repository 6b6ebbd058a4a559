"""Tell from a file's name, header and grid whether it is in MNI space, on fsaverage or on fs_LR."""

import re

import numpy as np

from tribe.brain.volume import Grid
from tribe.core.errors import TribeError

_SPACE_ENTITY = re.compile(r"(?:^|_)space-([A-Za-z0-9]+)")
_OTHER_ENTITIES = re.compile(r"(?:^|_)(?:sub|ses|task|acq)-[^_.]*")
_KNOWN_SPACE = re.compile(r"(?i)T[12]w|anat|func|indiv|orig|native|scanner|fs|onavg|tal|MNI|dhcp|NKI|OASIS")
_MNI_IN_NAME = re.compile(r"MNI|(?<![A-Za-z])[Mm]ni")
_ADULT_MNI = re.compile(r"(?i)MNI(?!Infant|Pediatric)|ICBM|NLin\d|IXI549")  # IXI549Space is SPM's MNI space
_ANY_TEMPLATE = re.compile(r"(?i)template|standard|std")  # as C-PAC names whichever template it was given
_MESH_SPELLINGS = {"fsaverage": re.compile(r"(?i)fsaverage[567]?"), "fsLR": re.compile(r"(?i)fsLR(32k)?")}

# The spaces that a NIfTI header can name. Code 2, "aligned", is what SPM and nibabel write for MNI space.
_TALAIRACH, _MNI = 3, 4
_UNCERTAIN = {1: "the scanner's space", 5: "the space of another template"}

# The lowest and the highest voxel centre of the usual MNI grids, in mm. Resampling keeps them within a voxel.
_MNI_BOXES = (
    ((-90, -126, -72), (90, 90, 108)),  # FSL
    ((-96, -132, -78), (96, 96, 114)),  # MNI152NLin2009c, as in fMRIPrep and AFNI
    ((-96, -132, -74), (96, 96, 118)),  # TemplateFlow's MNI152NLin6Sym
    ((-98, -134, -72), (98, 98, 116)),  # MNI152NLin2009a and b, as in nilearn
    ((-78, -112, -70), (78, 76, 85)),  # SPM12
    ((-78, -112, -50), (78, 76, 85)),  # SPM8
)
_TO_MNI = "give an image in MNI152 space, such as fMRIPrep's space-MNI152NLin2009cAsym"


def check_mni(name: str, space_code: int, grid: Grid) -> None:
    """Raise if a volume's name or header shows that it is not in MNI space."""
    space = _space_in(name)
    if space and not (_ADULT_MNI.match(space) or _ANY_TEMPLATE.fullmatch(space)):
        raise TribeError(f"by its name it is in {space} space; {_TO_MNI}, or rename it if it is one")
    if space_code == _TALAIRACH:
        raise TribeError(
            f"its header says Talairach space; {_TO_MNI}. If the header is wrong, set its sform_code to 4"
        )
    # ANTs writes the scanner's code on every image, and AFNI writes "another template" for some MNI ones.
    is_named_mni = _ADULT_MNI.match(space) or _MNI_IN_NAME.search(_OTHER_ENTITIES.sub("", name))
    if space_code in _UNCERTAIN and not (is_named_mni or _covers_an_mni_box(grid)):
        raise TribeError(
            f"its header says {_UNCERTAIN[space_code]}, and neither its name nor its grid shows MNI space; "
            f"{_TO_MNI}. If it is one, add _space-MNI152 to its name"
        )
    if "sub-" in name and space_code != _MNI and _is_tilted(grid) and not (space or is_named_mni):
        raise TribeError(
            f"its grid is tilted and its name gives no space, as in the scanner's own; {_TO_MNI}. If it is "
            "one, add _space-MNI152 to its name"
        )


def check_mesh_name(name: str, template: str) -> None:
    """Raise if a surface file's name shows another template. Some, such as dHCP's, have as many vertices."""
    space = _space_in(name) or ("fsLR" if "k_fs_LR" in name else "")
    # A volume that was sampled onto the surface may have kept its name.
    if space and not (_MESH_SPELLINGS[template].fullmatch(space) or _ADULT_MNI.match(space)):
        raise TribeError(
            f"by its name it is in {space} space; resample it to fsaverage5, 6 or 7, or to fs_LR 32k"
        )


def _space_in(name: str) -> str:
    entity = _SPACE_ENTITY.search(name)
    # In a title such as space-walk.nii, the word names no space.
    is_meant = entity and (_OTHER_ENTITIES.search(name) or _KNOWN_SPACE.match(entity[1]))
    return entity[1] if entity and is_meant else ""


def _is_tilted(grid: Grid) -> bool:
    return bool(np.count_nonzero(np.abs(grid.affine[:3, :3]) > 1e-4) != 3)


def _covers_an_mni_box(grid: Grid) -> bool:
    if _is_tilted(grid):  # a template's grid never is
        return False
    steps = np.abs(grid.affine[:3, :3])
    corners = np.sort(grid.centres(np.array([0, grid.n_voxels - 1])), axis=0)
    return bool((np.abs(corners - np.array(_MNI_BOXES)) <= steps.sum(axis=1) + 1).all(axis=(1, 2)).any())
