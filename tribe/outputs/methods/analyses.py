"""Say how a result was analysed, from its `analysis` record. Each function passes over other kinds."""

import re
from collections.abc import Mapping
from typing import Any

from tribe.core.series import BIASED_FIRST_SECONDS, BIASED_LAST_SECONDS
from tribe.core.text import count_of
from tribe.outputs.context import WriteContext
from tribe.outputs.methods import references
from tribe.outputs.methods.draft import Draft, listed, literal, seconds
from tribe_weights.config import MODALITIES

_TESTS = {"Welch's t": "Welch's t test", "paired t": "a paired t test", "one-sample t": "a one-sample t test"}
_EDGES = f"first {BIASED_FIRST_SECONDS:g} s and last {BIASED_LAST_SECONDS:g} s"
_BY_PARCEL = (
    "The recordings were parcel series, so the prediction was averaged over the same parcels, and each "
    "vertex was given its parcel's score."
)


def describe_contrast(draft: Draft, context: WriteContext) -> None:
    if "Conditions" not in (record := _record(context)):
        return
    if record.get("Estimate") == "glm":
        draft.say(
            "Each trial's response was estimated by least squares, with a constant and one regressor for "
            "each trial. That was its time course convolved with SPM's haemodynamic response, as nilearn "
            f"{draft.cite(references.NILEARN)} computes it, and aligned to the prediction."
        )
    elif "Estimate" in record:
        draft.say("Each trial's response was the mean of the time points that it covers.")
    else:
        window = f"the time {seconds(*record['Window'])}" if record.get("Window") else "time"
        draft.say(f"Each prediction was averaged over {window}.")
    if "Estimate" in record:
        draft.say(f"The run's {_EDGES} were left out, and any repeated trials of a stimulus were averaged.")
    terms = (
        f"{literal(name)} (weight {weight:+.3g}, {count} {'stimulus' if count == 1 else 'stimuli'})"
        for name, weight, count in zip(
            record["Conditions"], record["Weights"], record["Stimuli"], strict=True
        )
    )
    name = context.series.provenance.stimulus
    draft.say(
        f"The contrast{f' {literal(name)}' if name else ''} was the weighted sum of the mean responses to "
        f"{listed(terms)}."
    )
    if "Test" not in record:
        draft.say("No test of significance was made.")
        return
    draft.say(
        f"It was tested at each {_positions(context)} with {_TESTS[record['Test']]}, two-sided. The test is "
        "across stimuli, not across people. The false discovery rate was controlled at "
        f"q = {record['FalseDiscoveryRate']:g} {draft.cite(references.FALSE_DISCOVERY_RATE)}."
    )


def describe_score(draft: Draft, context: WriteContext) -> None:
    if "Rows" not in (record := _record(context)):
        return
    scored = f" ({literal(record['Prediction'])})" if "Prediction" in record else ""
    draft.say(
        f"The prediction{scored} was compared with {record['Rows']} volumes of recorded fMRI (repetition "
        f"time {record['TR']:g} s), in which the stimulus began at {record['Onset']:g} s. It was delayed by "
        f"{record['Lag']:g} s and interpolated linearly to the volumes' times. A linear trend was removed "
        f"from both, and Pearson's r was computed at each {_positions(context)} where both varied, as was "
        "the mean squared error against the z-scored recording."
    )
    if "Confounds" in record:
        draft.say(f"These confounds were regressed out of both, too: {_confounds(record['Confounds'])}.")
    if "Parcels" in record:
        draft.say(_BY_PARCEL)


def describe_study(draft: Draft, context: WriteContext) -> None:
    if (record := _record(context)).get("Method") != "study":
        return
    draft.say(
        f"The predictions for {count_of(record['Films'], 'stimulus', 'stimuli')} were compared with "
        f"{count_of(record['Runs'], 'run', 'runs')} of recorded fMRI from "
        f"{count_of(record['Subjects'], 'subject', 'subjects')}. Each prediction was delayed by the "
        "haemodynamic lag and interpolated linearly to the times of each run's own volumes."
    )
    cleaned = [
        f"{_confounds(confounds)} in {count_of(count, 'run', 'runs')}"
        for confounds, count in dict(record["CleanedRuns"] or {}).items()
    ]
    draft.say(
        "A linear trend was removed from each run and from its prediction"
        + (f", together with these confounds: {'; '.join(cleaned)}." if cleaned else ", but no confounds.")
    )
    draft.say(
        f"Pearson's r was computed for each run at each {_positions(context)} where both varied. It was "
        "averaged over each subject's runs, weighted by their volumes, and then over the subjects."
    )
    if record["ByParcel"]:
        draft.say(_BY_PARCEL)
    if record["SharedFilms"]:
        _describe_ceiling(draft, record)
    draft.say(
        f"Each region's mean r was tested, one-sided, with {record['Shifts']:,} circular shifts of the "
        "predictions, with one shift for all runs of a stimulus. The false discovery rate was controlled "
        f"over the regions {draft.cite(references.FALSE_DISCOVERY_RATE)}."
    )


def _describe_ceiling(draft: Draft, record: Mapping[str, Any]) -> None:
    draft.say(
        f"For the {count_of(record['SharedFilms'], 'stimulus', 'stimuli')} that subjects shared, the "
        "z-scored runs were averaged within and then across subjects, and r was also computed against that "
        "mean. With c the mean correlation between two subjects' runs, averaged over a region's vertices, "
        "the noise ceiling was the square root of c for one subject, and that divided by the mean's standard "
        "deviation for the group. It was reported only where c was clearly above zero."
    )
    if record["CleanedRuns"]:
        draft.say(
            "Each subject's confounds remove a different part of the response, so both ceilings were "
            "corrected for the agreement that copies of the prediction lost when they were cleaned likewise."
        )
    if gap := record["LargestGap"]:
        draft.say(
            f"Subjects were matched by their nearest volumes, up to {gap:g} s apart; no recording was "
            "interpolated."
        )


def describe_comparison(draft: Draft, context: WriteContext) -> None:
    if (record := _record(context)).get("Method") != "comparison":
        return
    draft.say(
        f"The prediction for B ({literal(record['B'])}) was subtracted from that for A "
        f"({literal(record['A'])}) at each time point {seconds(*record['SharedTime'])} of A."
    )
    if offset := record["Offset"]:
        how = ", with linear interpolation" if record["Interpolated"] else ""
        draft.say(f"B was first moved {abs(offset):g} s {'earlier' if offset > 0 else 'later'}{how}.")
    left_out = [f"{length:g} s of {side}" for side, length in record["LeftOut"].items() if length]
    if left_out:
        draft.say(f"This left out {listed(left_out)}.")
    if (left_out or offset) and record["FeaturesCropped"]:
        draft.say("Both sets of features were cropped to the shared time before predicting.")
    elif left_out or offset:
        draft.say("The stimuli were predicted whole, so their positions and lengths alone cause differences.")
    first, last = record["ReliableSpan"]
    if first < last:
        draft.say(
            f"Regions were ranked and summarised only {seconds(first, last)}, because predictions are biased "
            "near the start and the end."
        )
    draft.say("No test of significance was made.")


def describe_explanation(draft: Draft, context: WriteContext) -> None:
    if (record := _record(context)).get("kind") != "explanation":
        return
    draft.say(
        f"The target was the mean prediction in {listed(map(literal, record['regions']))} "
        f"{seconds(*record['window'])}. Each part's effect was the target minus the target with that part "
        "taken out of the features."
    )
    used = [name for name in MODALITIES if name in (context.series.provenance.modalities or ())]
    if timed := [name for name in used if name != "text"]:
        draft.say(f"Each second of {listed(timed)} was replaced in turn by its modality's mean over time.")
    if "video" in used:
        draft.say("A video feature also holds the seconds before it, so this does not remove a shot.")
    if "text" in used and record["by_word"]:
        draft.say("Each word's vector was subtracted in turn; later words still held it as context.")
    elif "text" in used:
        draft.say("Each second of text was set to zero in turn; later words still held it as context.")


def describe_confounds(draft: Draft, context: WriteContext) -> None:
    record = _record(context)
    if differences := [*record.get("MixedSettings", ()), *record.get("GroupsAlsoDifferIn", ())]:
        draft.say(f"The two sides also differed in {listed(map(literal, differences))}.")


def _confounds(text: str) -> str:
    """Return tribe's own description as it is. A loaded record may hold any other text."""
    return text if re.fullmatch(r"[A-Za-z0-9 ,']+", text) else literal(text)


def _record(context: WriteContext) -> Mapping[str, Any]:
    return context.series.analysis or {}


def _positions(context: WriteContext) -> str:
    space = context.series.space
    kinds = {"vertex outside the medial wall": space.has_cortex, "subcortical voxel": space.has_subcortex}
    return " and ".join(kind for kind, is_present in kinds.items() if is_present) or "position"
