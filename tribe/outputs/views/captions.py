"""The text that pictures, movies and pages show."""

from tribe.core.series import Series
from tribe.core.text import name_as_text
from tribe.core.words import Word
from tribe.inputs.media.chunks import chunks_of

LINGER = 1.0  # seconds for which a line stays after its last word
_MAX_LINE_LENGTH = 44


def title(series: Series, chosen: str | None = None) -> str:
    """Return the `chosen` title, or else the stimulus's name and the quantity shown.

    A map or a difference has only the quantity.
    """
    if chosen is not None:
        return chosen
    if series.is_map or series.is_difference:
        return str(series.description)
    name = next(iter(series.provenance.stimulus_files), "")
    name = name or (name_as_text(series.inputs[0].name) if series.inputs else "")
    return ": ".join(filter(None, (name, series.description))) or (
        "Values on the cortex" if series.provenance.is_unknown else "Predicted brain response"
    )


def subtitle(series: Series) -> str:
    """Return what the values are, and the subject, modalities and licence."""
    provenance = series.provenance
    subject = {"average": "average subject", None: "", "": ""}.get(
        provenance.subject, f"subject {provenance.subject}"
    )
    is_derived = series.is_map or series.is_difference
    description = "From a TRIBE v2 prediction" if is_derived else "BOLD predicted by TRIBE v2, not measured"
    if provenance.is_unknown:
        description = "The origin of these values is not recorded"
    is_long = not series.is_map and len(chunks_of(series.stimulus_end)) > 1
    remarks = [
        "video in fp8" if provenance.has_fp8_video else "",
        "approximated by --fast" if provenance.fast_error or (provenance.fast and series.is_map) else "",
        "whole frame, padded" if provenance.framing == "whole" else "",
        f"{provenance.tiling} tiling" if provenance.tiling and is_long else "",
        "scanner's clock" if series.clock == "scanner" and not series.is_map else "",
        *confounds(series),
    ]
    parts = (description, subject, ", ".join(provenance.modalities or ()), *remarks, provenance.licence)
    return "  |  ".join(filter(None, parts))


def confounds(series: Series) -> list[str]:
    """Return a remark if the two sides of a contrast differ in more than their stimuli's content."""
    analysis = series.analysis or {}
    differences = [*analysis.get("MixedSettings", ()), *analysis.get("GroupsAlsoDifferIn", ())]
    return [f"A and B also differ in {', '.join(differences)}"] if differences else []


def alert(series: Series) -> str:
    """Return a warning if the values are meaningless, and otherwise an empty string."""
    caveat = series.provenance.caveat
    return f"{caveat}: this says nothing about a brain" if caveat else ""


def unit(series: Series) -> str:
    """Return the label of the colour bar."""
    if series.is_difference and not series.analysis:
        return "difference"
    return str(
        (series.analysis or {}).get("Statistic", "value" if series.provenance.is_unknown else "z-scored BOLD")
    )


def lines(series: Series) -> list[list[Word]]:
    """Group words into subtitle lines. A line ends when it is full, or at a pause.

    Their times count from the first time point.
    """
    words = (word._replace(start=word.start - series.start) for word in series.words or ())
    grouped: list[list[Word]] = []
    for word in sorted(words, key=lambda word: word.start):
        line = grouped[-1] if grouped else []
        length = sum(len(earlier.text) + 1 for earlier in line) + len(word.text)
        if line and length <= _MAX_LINE_LENGTH and word.start - line[-1].end < LINGER:
            line.append(word)
        else:
            grouped.append([word])
    return grouped
