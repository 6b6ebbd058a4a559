"""Describe the models and options that decide an output's content, without loading a model.

Receipts store these descriptions, and an output is made again when its description changes.
"""

import functools
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tribe.batch.receipts import Receipt
from tribe.batch.request import Request
from tribe.core.errors import TribeError, weights_errors
from tribe.core.heads import FittedHead, HeadFile
from tribe.core.marks import CACHE_RECORD
from tribe.engine.extractors.cache import Cache
from tribe.engine.extractors.catalogue import Catalogue
from tribe.engine.extractors.speech.quirks import version_of_words
from tribe.engine.network.tiling import fits_one_window
from tribe.inputs import suffixes
from tribe.inputs.discovery import InputFiles
from tribe.inputs.media.chunks import chunks_of
from tribe.inputs.transcripts.beside import are_empty_subtitles, read_transcripts, times_single_words
from tribe.inputs.transcripts.reading import read_transcript
from tribe.outputs.registry import format_of
from tribe_weights import loading

# Raise one of these when such files change in what they hold, so that stored ones are made again.
RUN_VERSION = 1
PICTURES_VERSION, SCANNER_CLOCK_VERSION, NOTICE_VERSION = 2, 2, 1
# With receipts of version 1, these warnings came with results that are now computed differently or refused.
_MISREAD = re.compile(
    r"ignoring the unknown keys|the duration is .* but the features|does not fit the weights"
)


class ModelIdentities:
    """The hash or hub commit of the weights and of each backbone. Each is looked up when first needed."""

    def __init__(self, request: Request, digests: Cache, *, download: bool) -> None:
        self._request, self._digests, self._download = request, digests, download
        self._failures: dict[str, TribeError] = {}
        self.known: dict[str, str] = {}

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        return self._request.loading.load_catalogue()

    @functools.cached_property
    def window_seconds(self) -> float:
        options = self._request.loading
        with weights_errors():
            return min(
                map(loading.load_window_seconds, filter(None, (options.weights, options.subcortical_weights)))
            )

    def find(self, role: str) -> str:
        """Return the identity of `weights`, or of the `text`, `audio`, `video` or `speech` model."""
        if role in self._failures:  # remembered, so that the hub is not asked again for each stimulus
            raise self._failures[role].with_traceback(None)
        if role not in self.known:
            try:
                self.known[role] = (
                    self._identify_weights() if role == "weights" else self._identify_backbone(role)
                )
            except TribeError as error:
                self._failures[role] = error
                raise
        return self.known[role]

    def _identify_weights(self) -> str:
        options = self._request.loading
        if not self._request.predicts:  # features depend only on which modalities the weights read
            return " ".join(sorted(self.catalogue.recipes))
        with weights_errors():
            names = filter(None, (options.weights, options.subcortical_weights))
            parts = [
                part for name in names for part in loading.identifying(str(name), download=self._download)
            ]
        identity = [part if isinstance(part, str) else self._digests.digest(part) for part in parts]
        if identity[0] == loading.UNTRAINED:  # these weights are sized to fit the backbones that were named
            roles = (role for role, name in options.backbones.items() if name and role != "speech")
            identity += [f"{role}{self.catalogue.size(role)}" for role in roles]
        return " ".join(identity)

    def _identify_backbone(self, role: str) -> str:
        if role not in self.catalogue.names:
            raise TribeError(f"these weights do not read {role}")
        backbone = self.catalogue.find(role)
        settings = (
            tuple(version_of_words(backbone.config)) if role == "speech" else self.catalogue.groups(role)
        )
        return f"{self._digests.identity(backbone)} {settings}"


def settings_for(
    request: Request, stimulus: InputFiles, output: Path, all_paths: Sequence[Path], models: dict[str, str]
) -> dict[str, Any]:
    """Return a receipt's `settings`. They omit the device, so that another machine can finish a run."""
    reading, subject = request.reading, request.predicting.subject
    options = {
        "command": request.command,
        "precision": request.loading.precision,
        "subject": subject.sha256 if isinstance(subject, FittedHead | HeadFile) else subject or "average",
        "modalities": sorted(set(reading.modalities)) if reading.modalities else None,
        "language": reading.language if stimulus.may_have_sound else None,
        "duration": reading.duration if suffixes.is_image(stimulus.path) else None,
        "extraction": CACHE_RECORD.version if stimulus.suffix in suffixes.RAW else None,
        "tiling": request.predicting.tiling,
        "align": reading.align,
    }
    if stimulus.is_events:  # such a table used to be read as a transcript
        options["run"] = RUN_VERSION
    if request.predicting.fast and stimulus.suffix in suffixes.RAW:
        options["fast"] = True
    if request.predicting.framing == "whole" and _may_have_picture(stimulus, reading.modalities):
        options["framing"] = "whole"
    if request.predicts:  # defaults are left out, so that adding an option keeps stored receipts valid
        ablate = {"ablate": True} if request.predicting.ablate else {}
        options |= request.saving_for(output).non_default(format_of(output).options) | ablate
        options |= {"pictures": PICTURES_VERSION} if format_of(output).kind == "picture" else {}
        options |= {"notice": NOTICE_VERSION} if format_of(output).suffix in (".html", ".surf.gii") else {}
        options |= {"scanner_clock": SCANNER_CLOCK_VERSION} if "clock" in options else {}
        if format_of(output).kind == "methods":  # the paragraph describes the stimulus's other outputs
            options["companions"] = sorted({format_of(path).suffix for path in all_paths})
    return {"options": options, "models": models}


def settings_match(
    request: Request,
    stimulus: InputFiles,
    output: Path,
    all_paths: Sequence[Path],
    identities: ModelIdentities,
    receipt: Receipt,
) -> bool:
    """Return whether a receipt's settings are those that this request would use."""
    options = {"tiling": "reference", "align": False} | receipt.settings["options"]  # as in version 1
    tiling, align = request.predicting.tiling, request.reading.align
    try:
        models = {role: identities.find(role) for role in receipt.settings["models"]}
        if options["tiling"] != tiling and not _tiling_matters(
            request, stimulus, identities, receipt.summary
        ):
            options["tiling"] = tiling
        if options["align"] != align and not _has_subtitles(stimulus, receipt.summary):
            options["align"] = align
        if receipt.settings | {"options": options} != settings_for(
            request, stimulus, output, all_paths, models
        ):
            return False
        # A receipt that passes is stored again in the current version, so its files are checked only once.
        return receipt.version > 1 or not (
            _may_have_leaked_tokens(stimulus, receipt) or _was_misread(stimulus, receipt)
        )
    except TribeError:  # the run reports it later, if it needs that model or file
        return False


def _may_have_picture(stimulus: InputFiles, modalities: list[str] | None) -> bool:
    """Return True for features too, so that those with another framing are refused and not skipped."""
    is_shown = stimulus.is_events or stimulus.suffix in suffixes.VIDEO or suffixes.is_image(stimulus.path)
    return (is_shown or stimulus.suffix not in suffixes.RAW) and "video" in (modalities or ["video"])


def _was_misread(stimulus: InputFiles, receipt: Receipt) -> bool:
    """Return whether the stimulus of a receipt of version 1 is now read differently, or refused."""
    if any(map(_MISREAD.search, receipt.summary.get("warnings", ()))):
        return True
    modalities = set(receipt.summary["modalities"])
    if stimulus.suffix not in suffixes.MEDIA:
        if is_transcript := suffixes.is_raw(stimulus.path):
            (transcript := read_transcript(stimulus.path)).check_start()
        return is_transcript and transcript.was_repaired
    from tribe.inputs.media.misread import was_misread

    wanted, was_recognised = receipt.settings["options"]["modalities"], "speech" in receipt.settings["models"]
    transcripts = read_transcripts(stimulus.files[1:]) if not wanted or "text" in wanted else []
    # A transcript that could not be read then was skipped, and the speech was recognised.
    if transcripts and (
        was_recognised or any(each.was_repaired or are_empty_subtitles(each) for each in transcripts)
    ):
        return True
    return was_misread(stimulus.path, modalities | {"text"} if was_recognised else modalities - {"text"})


def _may_have_leaked_tokens(stimulus: InputFiles, receipt: Receipt) -> bool:
    """Return whether an output's text may come from an Apple GPU on which tokens saw later ones.

    The release that wrote receipts of version 1 allowed that in 16 bits, and did not record the device.
    """
    return (
        sys.platform == "darwin"
        and stimulus.suffix in suffixes.RAW
        and "text" in receipt.settings["models"]
        and receipt.settings["options"]["precision"] != "fp32"
    )


def _has_subtitles(stimulus: InputFiles, summary: dict[str, Any]) -> bool:
    """Return whether a stimulus has sound and a transcript that would be aligned to it."""
    if not stimulus.may_have_sound or "text" not in summary["modalities"]:
        return False
    if stimulus.is_events:
        return True  # any of its trials may
    transcripts = read_transcripts(stimulus.files[1:])
    if not transcripts or any(map(times_single_words, transcripts)):
        return False
    from tribe.inputs.media.container import read_header

    _, _, has_sound = read_header(stimulus.path)
    return has_sound


def _tiling_matters(
    request: Request, stimulus: InputFiles, identities: ModelIdentities, summary: dict[str, Any]
) -> bool:
    """Return whether a stimulus has more than one chunk of video, or more than one window."""
    if (
        (stimulus.suffix in suffixes.VIDEO or stimulus.is_events)
        and "video" in summary["modalities"]
        and len(chunks_of(summary["duration"])) > 1
    ):
        return True
    return request.predicts and not fits_one_window(summary["duration"], identities.window_seconds)
