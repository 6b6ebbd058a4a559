"""Write the provenance at the foot of a page, in sentences."""

from collections.abc import Mapping
from typing import Any

from tribe.core.provenance import Provenance, describe_fast_error
from tribe.core.series import Series
from tribe.outputs.context import WriteContext

# The sentence for each entry of `Series.analysis`. An entry without a value gets none.
_ANALYSIS_SENTENCES = {
    "Method": "This is a {}.",
    "Statistic": "The statistic shown is '{}'.",
    "A": "A is {}.",
    "B": "B is {}.",
    "Offset": "B's content is taken to come {} s later than A's.",
    "SharedTime": "They are compared between {} s of A.",
    "FeaturesCropped": "The network was given only the features of that time.",
    "Interpolated": "B is interpolated between its time points.",
    "ReliableSpan": "Only the time between {} s is ranked.",
    "Conditions": "The conditions are {}.",
    "Weights": "They are weighted by {}.",
    "Stimuli": "They hold {} stimuli.",
    "Estimate": "Each trial's response is estimated by the method '{}'.",
    "MixedSettings": "The groups were predicted with different settings: {}.",
    "GroupsAlsoDifferIn": "The groups also differ in {}.",
    "Test": "The test is {}, across stimuli.",
    "FalseDiscoveryRate": "The false discovery rate is controlled at {}.",
    "Thresholded": "Vertices that are not significant are set to zero.",
    "Prediction": "The prediction that was scored is: {}.",
    "Rows": "The score covers {} volumes.",
    "TR": "The recording's TR is {} s.",
    "Onset": "The stimulus begins {} s into the recording.",
    "Lag": "The response is taken to lag by {} s.",
    "Confounds": "These confounds were regressed out: {}.",
    "Parcels": "The recording holds {} parcels.",
    "ByParcel": "The recordings are parcel series.",
    "Subjects": "The number of subjects is {}.",
    "Runs": "The number of runs is {}.",
    "Films": "The number of stimuli is {}.",
    "SharedFilms": "Subjects share {} of them.",
    "LargestGap": "Subjects' volumes were matched up to {} s apart.",
    "CleanedRuns": "These confounds were regressed out, each in this many runs: {}.",
    "Shifts": "The p values come from {} circular shifts.",
    "ZeroIsMissing": "Vertices without a value are set to zero, and count towards no region.",
}


def facts(context: WriteContext, stride: int, limit: float) -> dict[str, str]:
    """Return the rows of the provenance. Each frame is the mean of `stride` time points."""
    series, options = context.series, context.options
    reason = "as fixed by --vmax" if options.vmax else "which was chosen from the values"
    return _filled(
        **origin(series.provenance),
        Time="" if series.is_map else _time(series, stride),
        Analysis=_analysis(series.analysis or {}),
        Colours=f"The scale ends at {limit:g}, {reason}.",
        Surface="The surface is FreeSurfer's fsaverage5, inflated.",
        Atlas=f"The atlas is {options.cortical_atlas.name}. An area without L_ or R_ pools both sides.",
    )


def origin(provenance: Provenance) -> dict[str, str]:
    """Return the rows that say what went into a prediction, and what made it."""
    weights = "@".join(filter(None, (provenance.weights, provenance.revision)))
    subject = "the average subject" if provenance.subject == "average" else provenance.subject
    extractors = {
        name.capitalize(): f"The {name if name == 'words' else f'{name} features'} come from {source}."
        for name, source in (provenance.extractors or {}).items()
    }
    computation = (
        _sentence("It was computed by {}.", provenance.software),
        _sentence(
            "The network ran on {}.", " in ".join(filter(None, (provenance.backend, provenance.precision)))
        ),
        _sentence("The tiling is {}.", provenance.tiling),
    )
    rows = {
        "Stimulus": _sentence("It was made from {}.", provenance.stimulus)
        + _sentence(" The input's SHA-256 is {}.", provenance.stimulus_sha256),
        "Weights": (_sentence("The weights are {}.", weights) or "The weights are not recorded.")
        + _sentence(" Their licence is {}.", provenance.licence),
        "Subject": _sentence("The prediction is for {}.", subject),
        "Modalities": _sentence("The network was given {}.", provenance.modalities),
        **extractors,
        "Error of --fast": _sentence(
            "A sample of the approximated features was off by this share of their variation: {}.",
            describe_fast_error(provenance.fast_error or {}),
        ),
        "Computation": " ".join(filter(None, computation)),
    }
    return _filled(**rows)


def _time(series: Series, stride: int) -> str:
    step = series.repetition_time
    sentences = [
        f"There are {len(series.data)} time points, {step:g} s apart, on the {series.clock}'s clock."
    ]
    if series.provenance.is_unknown and step == 1:
        sentences.append("Their origin is not recorded. For a file that lists no times, this TR is assumed.")
    if series.excerpt:
        sentences.append("They are an excerpt, from {:g} to {:g} s of the stimulus.".format(*series.excerpt))
    if series.clock != "scanner":
        sentences.append(f"A scanner would record each {series.hemodynamic_offset:g} s later.")
    sentences.append("The stimulus's start and end are biased, and are shaded.")
    if stride > 1:
        sentences.append(f"Each frame here is the mean of {stride} time points.")
    return " ".join(sentences)


def _analysis(analysis: Mapping[str, Any]) -> str:
    return " ".join(filter(None, (_analysis_sentence(name, value) for name, value in analysis.items())))


def _analysis_sentence(name: str, value: Any) -> str:
    match name, value:
        case "Window", [start, None]:
            return f"Responses are averaged from {in_words(start)} s to the end."
        case "Window", [start, end]:
            return f"Responses are averaged from {in_words(start)} to {in_words(end)} s."
        case ("Offset", 0) | ("LeftOut", {"A": 0, "B": 0}):
            return ""
        case "LeftOut", {"A": a, "B": b}:
            return f"That leaves out {in_words(a)} s of A and {in_words(b)} s of B."
        case "ReliableSpan", [float(first), float(last)] if first >= last:
            return "All of that time is biased, so none is ranked."
        case _ if name in _ANALYSIS_SENTENCES:
            return _sentence(_ANALYSIS_SENTENCES[name], value)
    return _sentence("Its {}.", None if value is None else f"{name} is {in_words(value)}")


def _sentence(template: str, value: Any) -> str:
    """Return the template filled with the value, or "" if there is no value."""
    text = "" if value is None or value is False else in_words(value)
    return text and template.format(text)


def in_words(value: Any) -> str:
    """Return a value as it stands in a sentence. A list becomes "a, b and c"."""
    if isinstance(value, Mapping):
        value = [f"{name} {in_words(item)}" for name, item in value.items()]
    if isinstance(value, list | tuple):
        items = [in_words(item) for item in value]
        return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _filled(**rows: str) -> dict[str, str]:
    return {name: text for name, text in rows.items() if text}
