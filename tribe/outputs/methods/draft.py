"""A paragraph that is being written, and helpers for its wording."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from tribe.core.text import printable
from tribe.outputs.methods.references import Reference


@dataclass
class Draft:
    sentences: list[str] = field(default_factory=list)
    references: set[Reference] = field(default_factory=set)

    def say(self, sentence: str) -> None:
        self.sentences.append(sentence)

    def cite(self, reference: Reference) -> str:
        """Add the work to the list of references, and return its citation in brackets."""
        self.references.add(reference)
        return f"({reference.cited_as})"


def literal(text: object) -> str:
    """Return a user's text as Markdown code on one line, in which no character has a meaning."""
    line = printable(" ".join(str(text).split()))
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def listed(items: Iterable[str]) -> str:
    """Join items as in "a, b and c"."""
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def seconds(start: float, end: float | None) -> str:
    return f"from {start:g} s to the end" if end is None else f"from {start:g} to {end:g} s"
