"""Turn file names into text that is the same in every locale, and prepare text for printing."""

import os
import re
import sys
import unicodedata
from typing import Any

# Control characters, line separators, marks that change the direction of text, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNDECODED_BYTES = re.compile("[\udc80-\udcff]+")


def name_as_text(name: str | os.PathLike[str]) -> str:
    """Return a file's name as a UTF-8 locale reads it. Use this for every name that is stored."""
    return os.fsencode(name).decode("utf-8", sys.getfilesystemencodeerrors())


def text_as_name(text: str) -> str:
    """Return a stored name as this locale spells it, so that the file can be found."""
    return os.fsdecode(text.encode("utf-8", sys.getfilesystemencodeerrors()))


def folded_name(name: str | os.PathLike[str]) -> str:
    """Return a text that is equal for names that Windows or macOS take for the same file."""
    return unicodedata.normalize("NFC", name_as_text(name)).casefold()


def decode_names(text: str) -> str:
    """Read as UTF-8 those bytes of the file names in a text that the locale could not decode."""
    return _UNDECODED_BYTES.sub(
        lambda run: run[0].encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape"), text
    )


def with_names_decoded(value: Any) -> Any:
    """Apply `decode_names` to every text in a value that JSON can hold."""
    if isinstance(value, dict):
        return {key: with_names_decoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(with_names_decoded, value))
    return decode_names(value) if isinstance(value, str) else value


def printable(text: str) -> str:
    """Escape the characters with which a name or a label could move the cursor or forge a line."""
    return _UNPRINTABLE.sub(lambda character: ascii(character[0])[1:-1], decode_names(text))


def count_of(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"
