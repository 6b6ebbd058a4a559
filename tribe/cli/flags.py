"""The options that several commands take. Each group is declared once, as a dataclass."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tribe.core.errors import TribeError
from tribe.core.options import (
    ATLASES,
    BACKENDS,
    FRAMINGS,
    PRECISIONS,
    SPEECH_MODEL,
    TILINGS,
    PredictOptions,
    Subject,
    check_extract_options,
    check_runtime_options,
    parse_modalities,
)

if TYPE_CHECKING:
    from tribe.engine.loading import LoadOptions
    from tribe.inputs.opening import ReadOptions

# The panels of `--help`.
OUTPUT, INPUT, MODEL, FOLDERS = "Output", "Input", "Model", "Folders"
_BACKBONES, _NIFTI, _REGIONS = (
    "Backbones (the models that extract features) and their cache",
    "NIfTI",
    "Regions and pictures",
)

STIMULI = "Videos, sounds, still images, plain texts, timed transcripts, or folders of them."


def option(panel: str, metavar: str, text: str, default: str | bool = True, *names: str) -> Any:
    """Declare an option that takes a value. A text as `default` describes the default in the help."""
    return Option(*names, metavar=metavar, help=text, show_default=default, rich_help_panel=panel)


def switch(panel: str | None, name: str, text: str) -> Any:
    """Declare an option that takes no value."""
    return Option(name, help=text, metavar="", rich_help_panel=panel)


def format_option(default: str) -> Any:
    """Declare `--format` for a command that writes these formats by default."""
    text = "The format to write into a folder. Repeat it for several."
    return option(OUTPUT, "SUFFIX", text, default, "--format")


_OUTPUT = option(
    OUTPUT,
    "OUT",
    "A folder, or a file whose suffix picks the format: .nii.gz, .nii, .npy, .npz, .func.gii, .surf.gii, "
    ".dtseries.nii, .dscalar.nii, .tsv, .csv, .png, .pdf, .svg, .mp4, .html, or .md for a methods "
    "paragraph. Repeat it for several outputs.",
    False,
    "--output",
    "-o",
)
Outputs = Annotated[list[str], _OUTPUT]
OptionalOutputs = Annotated[list[str] | None, _OUTPUT]
Formats = Annotated[list[str] | None, format_option("nii.gz; predict adds npz")]
Weights = Annotated[
    str | None,
    option(
        MODEL,
        "NAME",
        "A hub id with an optional @revision, a folder, a file, or 'untrained' for seeded noise.",
        "$TRIBE_WEIGHTS, else facebook/tribev2",
        "--weights",
    ),
]
Backend = Annotated[
    str,
    option(MODEL, "NAME", f"One of {', '.join(BACKENDS)}. With auto, Triton is used wherever it can run."),
]
Precision = Annotated[
    str,
    option(
        MODEL,
        "NAME",
        f"One of {', '.join(PRECISIONS)}. With auto, a GPU uses fp16 and a CPU fp32, since 16 bits can be "
        "far slower there. fp8 is fp16 with a faster, less exact video encoder.",
    ),
]
Modalities = Annotated[
    list[str] | None,
    option(INPUT, "LIST", "Use only some of text, audio and video, such as audio,video.", "all"),
]
Language = Annotated[str | None, option(INPUT, "CODE", "The spoken language, such as de.", "detected")]
Duration = Annotated[float | None, option(INPUT, "SECONDS", "How long a still image is shown.")]
NoAlign = Annotated[
    bool, switch(INPUT, "--no-align", "Keep the times of subtitles, instead of aligning them to the speech.")
]
SubjectFlag = Annotated[
    str | None, option(MODEL, "NAME", "A head from `tribe fit`, or a name in the weights.", "average")
]
SubcorticalWeights = Annotated[
    str | None,
    option(MODEL, "NAME", "Also predict the subcortex, such as with facebook/tribev2-subcortical."),
]
CacheDir = Annotated[
    Path | None,
    option(
        _BACKBONES, "FOLDER", "Where features are kept for reuse.", "$TRIBE_CACHE_DIR, else your cache folder"
    ),
]
Force = Annotated[
    bool, switch(OUTPUT, "--force", "Also replace files that tribe did not write, except inputs.")
]
Debug = Annotated[bool, switch(None, "--debug", "Show the traceback of an error.")]


def refuse_if_given(message: str, *groups: Any) -> None:
    """Raise if any flag of these groups is given. Its name takes the place of the braces in the message."""
    for group in groups:
        for field in fields(group):
            if getattr(group, field.name) != field.default:
                raise TribeError(message.format(field.name.replace("_", "-")))


def parse_modality_flags(values: list[str] | None) -> list[str] | None:
    """Return the names given to `--modalities`, which may be repeated and may hold commas."""
    return parse_modalities(",".join(values) if values else None)


@dataclass
class InputFlags:
    """How stimuli are read."""

    modalities: Modalities = None
    words: Annotated[
        Path | None,
        option(
            INPUT,
            "FILE",
            "A timed transcript: .tsv, .csv, .json, .TextGrid, .srt or .vtt.",
            "a transcript beside the input, else speech recognition",
        ),
    ] = None
    language: Language = None
    duration: Duration = None
    no_align: NoAlign = False

    def read_options(self) -> "ReadOptions":
        from tribe.core.files import as_path
        from tribe.inputs.opening import ReadOptions

        words = as_path(self.words) if self.words else None
        return ReadOptions(
            parse_modality_flags(self.modalities), words, self.language, self.duration, not self.no_align
        )


def _backbone(model: str, default: str = "the one that the weights name") -> Any:
    return option(_BACKBONES, "NAME", f"The hub id or folder of {model}.", default)


@dataclass
class BackboneFlags:
    """Copies of the backbones, to use instead of the default ones."""

    text_model: Annotated[str | None, _backbone("the language model")] = None
    audio_model: Annotated[str | None, _backbone("Wav2Vec-BERT")] = None
    video_model: Annotated[str | None, _backbone("V-JEPA 2")] = None
    speech_model: Annotated[str | None, _backbone("Whisper, which recognises speech", SPEECH_MODEL)] = None

    @property
    def by_role(self) -> dict[str, str | None]:
        return {role: getattr(self, f"{role}_model") for role in ("text", "audio", "video", "speech")}


@dataclass
class ModelFlags(BackboneFlags):
    """Which models run, and on what."""

    weights: Weights = None
    device: Annotated[
        str,
        option(
            MODEL,
            "NAME",
            "auto, cpu, cuda, cuda:N or mps. Only predict and extract take several, such as cuda:0,cuda:1, "
            "and split a folder's stimuli among them.",
        ),
    ] = "auto"
    backend: Backend = "auto"
    precision: Precision = "auto"
    tiling: Annotated[
        str,
        option(
            MODEL,
            "NAME",
            "How a stimulus of 90 s or more is cut up: 'seamless', or 'reference' for Meta's numbers, "
            "which jump at the cuts.",
        ),
    ] = TILINGS[0]
    fast: Annotated[
        bool,
        switch(MODEL, "--fast", "Approximate the features of video and long texts, and print the error."),
    ] = False
    framing: Annotated[
        str,
        option(
            MODEL,
            "NAME",
            "What the model sees of a picture: 'centre', a central square as in training, or 'whole', "
            "padded with black.",
        ),
    ] = FRAMINGS[0]
    cache_dir: CacheDir = None
    no_cache: Annotated[bool, switch(_BACKBONES, "--no-cache", "Neither keep nor reuse features.")] = False

    @property
    def devices(self) -> list[str]:
        return [name.strip() for name in self.device.split(",")]

    def check_one_device(self, reason: str) -> None:
        if len(self.devices) > 1:
            raise TribeError(f"{reason}; give a single --device")

    def predict_options(
        self, subject: Subject = None, modalities: list[str] | None = None, ablate: bool = False
    ) -> PredictOptions:
        return PredictOptions(subject, modalities, ablate, self.tiling, self.fast, self.framing)

    def load_options(self, subcortical_weights: str | None = None) -> "LoadOptions":
        """Check the options, and return those for the first device."""
        from tribe.engine.loading import LoadOptions, weights_or_default

        check_extract_options(self.tiling, self.framing)
        for device in self.devices:
            check_runtime_options(device, self.backend, self.precision)
        return LoadOptions(
            weights_or_default(self.weights),
            self.devices[0],
            self.backend,
            self.precision,
            self.by_role,
            self.cache_dir,
            not self.no_cache,
            subcortical_weights,
        )


AtlasFlag = Annotated[
    list[str] | None,
    option(
        _REGIONS,
        "NAME",
        f"{', '.join(ATLASES)}, or your own: a NIfTI in MNI space, a .dlabel.nii, or one file of a "
        ".label.gii or .annot pair.",
        "hcp",
    ),
]


@dataclass
class RegionFlags:
    """The options that choose regions. The fields are arguments of `SaveOptions.parse`."""

    atlas: AtlasFlag = None
    regions: Annotated[
        list[str] | None,
        option(_REGIONS, "LIST", "Names, wildcards or groups, such as 'FFC,L_STS*,early=V1+V2+V3'.", "all"),
    ] = None
    pooled: Annotated[bool, switch(_REGIONS, "--pooled", "Join the two sides, in tables and tests.")] = False
    subcortical_mask: Annotated[
        Path | None,
        option(
            _REGIONS,
            "FILE",
            "The atlas that gives the subcortical voxels' positions: "
            "HarvardOxford-sub-maxprob-thr50-2mm.nii.gz.",
            "FSL's or nilearn's copy",
        ),
    ] = None


@dataclass
class MapFlags(RegionFlags):
    """The options that shape any file. The fields are arguments of `SaveOptions.parse`."""

    like: Annotated[Path | None, option(_NIFTI, "IMAGE", "Copy the grid of this image in MNI space.")] = None
    resolution: Annotated[float | None, option(_NIFTI, "MM", "The voxel size, from 0.5 to 10.", "2")] = None
    dtype: Annotated[
        str | None, option(_NIFTI, "NAME", "float32, or int16 for half the size.", "float32")
    ] = None
    space: Annotated[
        str | None,
        option(
            OUTPUT,
            "NAME",
            "The mesh of GIFTI and CIFTI: fsaverage5, fsaverage6, fsaverage7 or fsLR.",
            "fsaverage5",
        ),
    ] = None
    vmax: Annotated[
        float | None,
        option(
            _REGIONS, "VALUE", "The end of the colour scale.", "the 99.9th percentile of the absolute values"
        ),
    ] = None
    threshold: Annotated[
        float | None, option(_REGIONS, "VALUE", "In figures, leave values closer to zero than this grey.")
    ] = None
    views: Annotated[
        str | None,
        option(
            _REGIONS,
            "LIST",
            "A figure's views: any of lateral, medial, ventral, dorsal, anterior and posterior.",
            "lateral,medial,ventral",
        ),
    ] = None
    style: Annotated[
        str | None,
        option(_REGIONS, "NAME", "A figure's look: screen or paper.", "screen; paper for .pdf and .svg"),
    ] = None
    title: Annotated[
        str | None, option(_REGIONS, "TEXT", "The title of figures, movies and pages.", "the stimulus's name")
    ] = None


@dataclass
class SeriesFlags(MapFlags):
    """The further options for files that have a time axis."""

    clock: Annotated[
        str | None,
        option(
            _NIFTI,
            "NAME",
            "'stimulus' has the 5 s lag removed. 'scanner' includes it, as --tr does, in NIfTI, GIFTI, "
            "CIFTI and tables.",
            "stimulus",
        ),
    ] = None
    tr: Annotated[
        float | None,
        option(_NIFTI, "SECONDS", "Sample as a scanner with this TR would, lag included, ready for a GLM."),
    ] = None
    with_mask: Annotated[bool, switch(_NIFTI, "--with-mask", "Also write x_mask.nii.gz, for nilearn.")] = (
        False
    )
    moment: Annotated[
        str | None,
        option(_REGIONS, "WHEN", "What a figure shows: peak, mean, or seconds, such as 3 or 3,6,9.", "peak"),
    ] = None


@dataclass
class FolderFlags:
    """How a run over many stimuli proceeds."""

    force: Annotated[
        bool,
        switch(
            OUTPUT,
            "--force",
            "Also replace files that tribe did not write, except inputs. In a folder, also redo what is "
            "up to date.",
        ),
    ] = False
    dry_run: Annotated[bool, switch(FOLDERS, "--dry-run", "Only list what would be done.")] = False
    shard: Annotated[str | None, option(FOLDERS, "I/N", "Do only part I of N, counted from 0.")] = None
    scheduler: Annotated[
        str | None,
        option(FOLDERS, "ADDRESS", "Use the workers of this Dask scheduler, such as tls://head:8786."),
    ] = None
