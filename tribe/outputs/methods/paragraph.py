"""Write a `.md` file with a methods paragraph and its references."""

from pathlib import Path

from tribe.core.errors import TribeError
from tribe.core.marks import DAMAGED_RECORD
from tribe.core.seals import sealed
from tribe.outputs.context import WriteContext
from tribe.outputs.methods import analyses, files, predictions
from tribe.outputs.methods.draft import Draft

# Each adds its sentences, in this order, if the result is of its kind.
SECTIONS = (
    predictions.describe_model,
    predictions.describe_head,
    predictions.describe_features,
    predictions.describe_approximations,
    predictions.describe_series,
    analyses.describe_contrast,
    analyses.describe_score,
    analyses.describe_study,
    analyses.describe_comparison,
    analyses.describe_explanation,
    analyses.describe_confounds,
    files.describe_scanner_files,
    files.describe_regions,
    files.describe_volumes,
    files.describe_meshes,
    files.describe_threshold,
)


def write(context: WriteContext, path: Path) -> None:
    path.write_bytes(sealed(render(context).encode("utf-8", "backslashreplace")))


def render(context: WriteContext) -> str:
    draft = Draft()
    try:
        for describe in SECTIONS:
            describe(draft, context)
    except (KeyError, TypeError, ValueError) as error:  # a loaded file's record may hold anything
        raise TribeError(f"the methods cannot be told from the prediction: {DAMAGED_RECORD}") from error
    entries = sorted((reference.entry for reference in draft.references), key=str.casefold)
    references = "\n## References\n\n" + "".join(f"- {entry}\n" for entry in entries) if entries else ""
    return f"## Methods\n\n{' '.join(draft.sentences)}\n{references}"
