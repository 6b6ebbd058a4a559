"""Pictures show each region's code and plain name whole, and no text covers another."""

from itertools import combinations

import numpy as np
import pytest
from PIL import ImageDraw

import tribe
from tribe.brain.glossary import glossaries

PREDICTION = tribe.Prediction(np.random.default_rng(0).standard_normal((2, 20484)))


@pytest.mark.parametrize(
    ("suffix", "atlas", "count"),
    [("png", "hcp", 9), ("png", "hcp22", 6), ("png", "desikan", 20), ("mp4", "desikan", 20)],
)
def test_the_longest_names_fit(tmp_path, monkeypatch, suffix, atlas, count):
    boxes, draw = [], ImageDraw.ImageDraw.text

    def record(self, xy, text, fill, font, anchor):
        boxes.append((text, self.textbbox(xy, text, font, anchor), self.im.size))
        draw(self, xy, text, fill, font, anchor)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    names = {f"R_{area}": entry.plain_name for area, entry in glossaries()[atlas].items()}
    longest = sorted(names, key=lambda region: -len(region + names[region]))[:count]
    PREDICTION.save(tmp_path / f"a.{suffix}", atlas=atlas, regions=longest)
    assert {*longest, *filter(None, map(names.get, longest))} <= {text for text, *_ in boxes}
    assert all(box[2] <= width and box[3] <= height for _, box, (width, height) in boxes)
    for (first, a, _), (second, b, _) in combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1], (first, second)
