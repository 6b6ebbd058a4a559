"""The colours of a figure in each style."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.outputs.views import colours


class Theme(NamedTuple):
    background: str
    ink: str
    faint: str
    rule: str
    shade: str
    alert: str
    curves: list[str]

    def curve(self, index: int) -> str:
        return self.curves[index % len(self.curves)]


SCREEN = Theme(
    colours.hex_code(colours.BACKGROUND),
    colours.hex_code(colours.INK),
    colours.hex_code(colours.FAINT),
    colours.hex_code(colours.RULE),
    colours.hex_code(colours.EDGE),
    colours.hex_code(colours.ALERT),
    [colours.hex_code(colour) for colour in colours.CURVES],
)
# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
_PAPER_CURVES = (
    "0072b2 d55e00 009e73 cc79a7 e69f00 56b4e9 000000 882255 999933 332288 "
    "8c564b 777777 e6194b 17becf 9467bd 66a61e ff9896 004d40 c49c94 f032e6"
)
PAPER = Theme(
    "#ffffff", "#000000", "#444444", "#bbbbbb", "#ededed", "#c00000", [f"#{c}" for c in _PAPER_CURVES.split()]
)
THEMES = {"screen": SCREEN, "paper": PAPER}

PAPER_GREYS = (0.6, 0.93)  # of the medial wall and of a gyrus
# As in `colours.py`. Stronger values are darker, so that their order survives printing in grey.
_PAPER_STOPS = np.array(
    [
        (-1.00, 8, 40, 110, 1),
        (-0.70, 25, 95, 180, 1),
        (-0.38, 75, 160, 220, 0.9),
        (-0.06, 130, 195, 235, 0),
        (0.06, 255, 175, 110, 0),
        (0.38, 248, 125, 70, 0.9),
        (0.70, 205, 35, 35, 1),
        (1.00, 110, 0, 25, 1),
    ]
)


def paper_colours(
    fractions: NDArray[np.float64], greys: NDArray[np.float64], threshold: float
) -> NDArray[np.float64]:
    """Return red, green and blue for positions on the scale (-1 to 1) over these greys (0 to 1).

    Without a threshold, weak values fade out. With one, a value has its full colour or none.
    """
    channels = np.column_stack(
        [np.interp(fractions, _PAPER_STOPS[:, 0], each) for each in _PAPER_STOPS.T[1:]]
    )
    opacity = (abs(fractions) >= threshold)[:, None] if threshold else channels[:, 3:]
    return np.asarray(opacity * channels[:, :3] + (1 - opacity) * 255 * greys[:, None])
