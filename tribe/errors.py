"""The one exception and the one warning that callers meet."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class TribeError(Exception):
    """Something that the user can put right. The message names the file, the cause and the remedy."""


class TribeWarning(UserWarning):
    """The work went on, but perhaps not as the user expects."""


def warn(message: str) -> None:
    warnings.warn(message, TribeWarning, stacklevel=3)


@contextmanager
def weights_errors() -> Iterator[None]:
    """`tribe_weights` does not know TribeError, the one exception that our callers catch."""
    from tribe_weights import WeightsError

    try:
        yield
    except WeightsError as error:
        raise TribeError(str(error)) from error


@contextmanager
def about(path: Path | str | None) -> Iterator[None]:
    """Put the file's name before any TribeError raised inside."""
    try:
        yield
    except TribeError as error:
        if path is None:
            raise
        raise TribeError(f"{path}: {error}") from error
