"""Read features that are stored by modality in a `.npz` file, a `.safetensors` file or a mapping."""

import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sized
from pathlib import Path
from typing import IO, Any

from safetensors import SafetensorError

from tribe.core.arrays import Npz, ShapeCheck, check_scalar, open_safetensors
from tribe.core.errors import TribeError, warn
from tribe.core.features import Features, check_duration, check_shape
from tribe.core.files import DAMAGED, Source, as_path, open_input, starts_with
from tribe.core.marks import DAMAGED_RECORD, FEATURES_RECORD, RECORD_KEY
from tribe.core.options import FRAMINGS
from tribe.core.provenance import check_fast_error
from tribe.inputs import suffixes
from tribe.inputs.modality_files import read_modality_file
from tribe.inputs.ownership import is_head
from tribe_weights.config import MODALITIES

# The keys that tribe reads, each with the check of its shape.
_KEYS: dict[str, ShapeCheck] = {**dict.fromkeys(MODALITIES, check_shape), "duration": check_scalar}
_DECORATION = re.compile(r"^features?[_ -]|[_ -]?(features?|feats?|embeddings?)$")  # as in video_features
_ONE_MODALITY = "name its modality with --text-features, --audio-features or --video-features"


def read_feature_file(path: Path) -> Features:
    """Read a `.npz` or `.safetensors` file. Its content decides which it is, whatever its suffix."""
    with open_input(path) as file:
        if path.suffix.lower() in (".npy", ".pt", ".bin"):
            raise TribeError(f"a {path.suffix} file must hold one array; {_ONE_MODALITY}")
        if is_head(path):
            raise TribeError("this is a fitted head, not a stimulus; give it as --subject")
        if starts_with(file, b"PK"):
            values, record = _read_npz(file, path)
        elif starts_with(file, b"\x93NUMPY"):
            raise TribeError(f"this is a .npy file with one array; {_ONE_MODALITY}")
        elif starts_with(file, b"{", offset=8):
            values, record = _read_safetensors(path)
        elif path.suffix.lower() in suffixes.FEATURES:
            raise TribeError(DAMAGED)
        else:
            accepted = ", ".join(suffixes.RAW + suffixes.FEATURES)
            raise TribeError(f"not a feature file, nor a stimulus by its suffix; give one of {accepted}")
        return Features(**values, **_recorded_fields(record), source=Source.of([path]))


def read_duration_and_shapes(path: Path) -> tuple[float | None, list[tuple[int, ...]]]:
    """Return a feature file's duration (or None) and its arrays' shapes, without reading the arrays."""
    with open_input(path) as file:
        if starts_with(file, b"PK"):
            archive = Npz(file)
            keys = _match_keys(archive.names, archive.shape)
            duration = archive.read(keys.pop("duration"), check_scalar) if "duration" in keys else None
            shapes = [archive.shape(name) for name in keys.values()]
        else:
            try:
                with open_safetensors(path) as tensors:
                    keys = _match_keys(tensors.keys(), lambda name: tensors.get_slice(name).get_shape())
                    duration = tensors.get_tensor(keys.pop("duration")) if "duration" in keys else None
                    shapes = [tuple(tensors.get_slice(name).get_shape()) for name in keys.values()]
            except (SafetensorError, TypeError) as error:
                raise TribeError(DAMAGED) from error
        return None if duration is None else check_duration(duration), shapes


def read_recorded_fields(path: Path) -> dict[str, Any]:
    """Return the fields of Features that a file's record holds, without reading its arrays."""
    with open_input(path) as file:
        if starts_with(file, b"PK"):
            return _recorded_fields(Npz(file).record())
        try:
            with open_safetensors(path) as tensors:
                return _recorded_fields((tensors.metadata() or {}).get(RECORD_KEY))
        except SafetensorError as error:
            raise TribeError(DAMAGED) from error


def features_from_mapping(mapping: Mapping[str, Any]) -> Features:
    """Make Features from a mapping in which each modality is an array, or the path of a file with one."""
    keys = _match_keys(mapping, lambda name: getattr(mapping[name], "shape", ()))
    values = {key: mapping[name] for key, name in keys.items()}
    paths = []
    for key in MODALITIES:
        if isinstance(values.get(key), str | os.PathLike):
            paths.append(as_path(values[key]))
            values[key] = read_modality_file(paths[-1], key)
    recorded = _recorded_fields(str(mapping[RECORD_KEY]) if RECORD_KEY in mapping else None)
    return Features(**values, **recorded, source=Source.of(paths) if paths else None)


def _recorded_fields(text: str | None) -> dict[str, Any]:
    """Return the fields of Features that tribe's JSON record holds. Other programs' files have no record."""
    record = FEATURES_RECORD.decode(text)
    extractors, recipes = record.get("extractors"), record.get("recipes") or {}
    if not (isinstance(recipes, dict) and all(map(_is_recipe, recipes.values()))):
        raise TribeError(DAMAGED_RECORD)
    if record.get("framing") not in (None, *FRAMINGS):
        raise TribeError(DAMAGED_RECORD)
    return {
        "made_up": bool(record.get("made_up")),
        "words": record.get("words"),
        "extractors": extractors if isinstance(extractors, dict) else None,
        "recipes": recipes or None,
        # Version 1 knew only the reference's tiling.
        "video_tiling": "reference"
        if record.get("version") == 1 and extractors
        else record.get("video_tiling"),
        "fast_error": check_fast_error(record.get("fast_error")),
        "media_sha256": record.get("media_sha256"),
        "framing": record.get("framing"),
    }


def _is_recipe(recipe: Any) -> bool:
    match recipe:
        case {"backbone": str(), "blocks": int(blocks), "layers": list(groups)}:
            return 0 < blocks < 10_000 and all(isinstance(group, list) for group in groups)
    return False


def _match_keys(names: Iterable[str], shape_of: Callable[[str], Sized], prefix: str = "") -> dict[str, str]:
    """Map each of `_KEYS` that is present to its spelling in `names`, and warn about the other names.

    Raise if one of those could be a missing modality. The warning begins with `prefix`.
    """
    spellings: dict[str, str] = {}
    unknown = []
    for name in names:
        key = _DECORATION.sub("", str(name).lower())
        if key in spellings:
            raise TribeError(f"the keys {spellings[key]!r} and {name!r} mean the same; keep one")
        if key in _KEYS:
            spellings[key] = name
        elif key != RECORD_KEY:
            unknown.append(name)
    if not spellings.keys() & set(MODALITIES):
        if "preds" in unknown:
            raise TribeError("this is a prediction, not features; convert it with `tribe export`")
        raise TribeError(
            "no key is named text, audio or video "
            f"(found {reprlib.repr([*spellings, *unknown])}); rename them"
        )
    absent = " or ".join(name for name in MODALITIES if name not in spellings)
    if absent and (arrays := [name for name in unknown if len(shape_of(name)) > 1]):
        raise TribeError(f"the array {arrays[0]!r} could hold features; rename it to {absent}, or remove it")
    if unknown:
        warn(f"{prefix}ignoring the unknown keys {reprlib.repr(unknown)}; tribe reads {', '.join(_KEYS)}")
    return spellings


def _read_npz(file: IO[bytes], path: Path) -> tuple[dict[str, Any], str | None]:
    """Return the arrays by key, and tribe's record if there is one."""
    archive = Npz(file)
    keys = _match_keys(archive.names, archive.shape, f"{path}: ")
    return {key: archive.read(name, _KEYS[key]) for key, name in keys.items()}, archive.record()


def _read_safetensors(path: Path) -> tuple[dict[str, Any], str | None]:
    """Return the arrays by key, and tribe's record if there is one."""
    try:
        with open_safetensors(path) as file:
            keys = _match_keys(file.keys(), lambda name: file.get_slice(name).get_shape(), f"{path}: ")
            for key, name in keys.items():
                _KEYS[key](name, tuple(file.get_slice(name).get_shape()))
            types = [file.get_slice(name).get_dtype() for name in keys.values()]
        # torch is slow to import, so use it only for types that NumPy lacks: bfloat16 and 8-bit floats.
        in_numpy = all(kind in ("F16", "F32", "F64") or kind[0] in "IU" for kind in types)
        with open_safetensors(path, "numpy" if in_numpy else "pt") as file:
            record = (file.metadata() or {}).get(RECORD_KEY)
            return {key: file.get_tensor(name) for key, name in keys.items()}, record
    except SafetensorError as error:
        raise TribeError(DAMAGED) from error
