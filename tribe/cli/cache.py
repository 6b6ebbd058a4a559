"""`tribe cache info` and `tribe cache clear`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from tribe.cli import console, flags
from tribe.core.errors import TribeError
from tribe.core.text import count_of

HELP = """Inspect or empty the cache of features and recognised words.

Examples:
  tribe cache info
  tribe cache clear
"""


def info(*, cache_dir: flags.CacheDir = None, as_json: bool) -> dict[str, Any]:
    """Show where the cache is and how much it holds.

    Examples:
      tribe cache info
      tribe cache info --cache-dir lab-cache --json
    """
    folder, sizes = _entry_sizes(cache_dir)
    kinds = {kind: {"entries": len(files), "bytes": sum(files.values())} for kind, files in sizes.items()}
    if not as_json:
        console.print_facts({"folder": folder} | {kind: _describe(files) for kind, files in sizes.items()})
    return {"folder": str(folder), **kinds}


def clear(
    *,
    cache_dir: flags.CacheDir = None,
) -> dict[str, Any]:
    """Delete the cached features and words. Downloaded models and other files stay.

    Examples:
      tribe cache clear
      tribe cache clear --cache-dir lab-cache
    """
    folder, sizes = _entry_sizes(cache_dir)
    files = {path: size for entries in sizes.values() for path, size in entries.items()}
    for path in files:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise TribeError(f"{path} cannot be deleted: {error.strerror}") from error
    console.say(f"Deleted {_describe(files)} from {folder}")
    return {"folder": str(folder), "entries": len(files), "bytes": sum(files.values())}


def _entry_sizes(cache_dir: Path | None) -> tuple[Path | None, dict[str, dict[Path, int]]]:
    """Return the cache's folder, and for each kind of entry the size of each file."""
    from tribe.engine.extractors.cache import KINDS, open_cache

    opened = open_cache(cache_dir)
    sizes: dict[str, dict[Path, int]] = {kind: {} for kind in KINDS}
    for kind, files in sizes.items():
        for path in opened.files(kind):
            with suppress(FileNotFoundError):  # another process has just removed or renamed it
                files[path] = path.stat().st_size
    return opened.folder, sizes


def _describe(sizes: dict[Path, int]) -> str:
    return f"{count_of(len(sizes), 'entry', 'entries')}, {sum(sizes.values()) / 1e6:,.1f} MB"
