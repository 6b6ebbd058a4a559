"""Run TRIBE v2, a model that predicts fMRI responses to video, sound and words.

Start with `tribe.load`:

    model = tribe.load()
    model.predict("clip.mp4").save("brain.nii.gz")

The names in `__all__` are the public interface. All modules below `tribe` are internal.
"""

from importlib import import_module

from tribe.core import forks as _forks  # noqa: F401  # it must see a fork that comes before any other use
from tribe.core.version import __version__ as __version__

# Not imported from `typing`: until this file has run, the command cannot catch Ctrl-C.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tribe.analysis.comparisons import compare
    from tribe.analysis.conditions import glm
    from tribe.analysis.contrasts import Contrast, contrast
    from tribe.analysis.scores import Score, score
    from tribe.analysis.summaries import summarize
    from tribe.brain.lookup import atlas
    from tribe.core.errors import TribeError, TribeWarning
    from tribe.core.provenance import Provenance
    from tribe.features import Features
    from tribe.inputs.in_memory.stimulus import Stimulus
    from tribe.model import Model, Outcome, load
    from tribe.prediction import Prediction, load_prediction

__all__ = [
    "Contrast",
    "Features",
    "Model",
    "Outcome",
    "Prediction",
    "Provenance",
    "Score",
    "Stimulus",
    "TribeError",
    "TribeWarning",
    "atlas",
    "compare",
    "contrast",
    "glm",
    "load",
    "load_prediction",
    "score",
    "summarize",
]

# These are imported on first use, so that `import tribe` and `tribe --help` do not wait for NumPy.
_MODULE_OF = {
    "Contrast": "tribe.analysis.contrasts",
    "Features": "tribe.features",
    "Model": "tribe.model",
    "Outcome": "tribe.model",
    "Prediction": "tribe.prediction",
    "Provenance": "tribe.core.provenance",
    "Score": "tribe.analysis.scores",
    "Stimulus": "tribe.inputs.in_memory.stimulus",
    "TribeError": "tribe.core.errors",
    "TribeWarning": "tribe.core.errors",
    "atlas": "tribe.brain.lookup",
    "compare": "tribe.analysis.comparisons",
    "contrast": "tribe.analysis.contrasts",
    "glm": "tribe.analysis.conditions",
    "load": "tribe.model",
    "load_prediction": "tribe.prediction",
    "score": "tribe.analysis.scores",
    "summarize": "tribe.analysis.summaries",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'tribe' has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
