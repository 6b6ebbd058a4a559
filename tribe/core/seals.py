"""Seal the files that people go on to edit: `.md`, `.svg` and `.pdf`.

A seal is a comment near the file's end, with a hash of all the rest. An edit breaks it, and tribe then no
longer takes the file for its own.
"""

import hashlib
import re

SEALED_SUFFIXES = (".md", ".svg", ".pdf")
MAX_SEALED_BYTES = 2**28
_MARK = b"Written by tribe, seal 1: "  # stored files carry it, so it must never change
_SEAL = re.compile(re.escape(_MARK) + rb"([0-9a-f]{32})")
_SEAL_WITHIN_BYTES = 256  # of the end


def sealed(content: bytes) -> bytes:
    """Return the content of a PDF, an SVG or a Markdown file with its seal."""
    if content.startswith(b"%PDF"):  # a comment before the last keyword moves none of the file's objects
        body, keyword, end = content.rpartition(b"startxref")
        before, after = body + b"% " + _MARK, b"\n" + keyword + end
    else:
        before, after = content + b"\n<!-- " + _MARK, b" -->\n"
    return before + _digest(before + after) + after


def is_sealed(content: bytes) -> bool:
    """Return True if tribe sealed this content, and it has not changed since."""
    seal = _SEAL.search(content, max(0, len(content) - _SEAL_WITHIN_BYTES))
    return seal is not None and seal[1] == _digest(content[: seal.start(1)] + content[seal.end(1) :])


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:32].encode()
