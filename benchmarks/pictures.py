"""Time drawing one frame against nilearn, and exporting 100 s as a web page, a picture and a movie.

    python benchmarks/pictures.py [--prediction FILE]

With a video, most of the page's time goes into decoding it, so that time is printed too.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import nilearn
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from nilearn import datasets, plotting, surface

import tribe
from films import FPS, write_film
from processes import TRIBE, run_process
from rounds import median_seconds
from tribe.brain.surface import HEMISPHERES
from tribe.core.arrays import Array
from tribe.core.spaces import N_VERTICES
from tribe.inputs.media import container, decoding
from tribe.outputs.options import DEFAULT_VIEWS
from tribe.outputs.views import picture, raster

SECONDS = 100


def compare_frame(values: Array) -> None:
    """Time tribe and nilearn as they draw the same six views, at the same size, into memory."""
    width, height = picture.BRAIN_BOX[2:]
    start = time.perf_counter()
    views = raster.rasterise(raster.arrange_views((0, 0, width, height), side_by_side=False), width)
    print(f"rasterising, once: {time.perf_counter() - start:.2f} s")
    files, sides = datasets.fetch_surf_fsaverage("fsaverage5"), {"L": "left", "R": "right"}
    meshes = {side: surface.load_surf_mesh(files[f"infl_{name}"]) for side, name in sides.items()}
    depths = {side: surface.load_surf_data(files[f"sulc_{name}"]) for side, name in sides.items()}

    def draw_with_nilearn() -> None:
        figure = Figure((width / 100, height / 100), 100)
        for row, side in zip(figure.subplots(2, 3, subplot_kw={"projection": "3d"}), sides, strict=True):
            for axes, view in zip(row, DEFAULT_VIEWS, strict=True):
                options = {"hemi": sides[side], "view": view, "axes": axes, "vmax": 1, "colorbar": False}
                plotting.plot_surf_stat_map(meshes[side], values[HEMISPHERES[side]], depths[side], **options)
        FigureCanvasAgg(figure).draw()

    draw_with_tribe = partial(views.paint, values, 1.0, np.zeros((height, width, 4), np.uint8))
    seconds = median_seconds({"tribe": draw_with_tribe, "nilearn": draw_with_nilearn}, rounds=5)
    print(f"a frame: {1000 * seconds['tribe']:.1f} ms; nilearn {1000 * seconds['nilearn']:.0f} ms", end=", ")
    print(f"{seconds['nilearn'] / seconds['tribe']:.0f} x as long")


def time_export(folder: Path, name: str, stimulus: str | None = None, rounds: int = 3) -> None:
    """Print the time of the whole `tribe export` process, and the size of the file that it writes."""
    options = ["--stimulus", folder / stimulus] if stimulus else []
    run = partial(run_process, *TRIBE, "export", folder / "values.npy", "-o", folder / name, *options)
    seconds, size = median_seconds({name: run}, rounds)[name], (folder / name).stat().st_size
    print(f"  {name} with {stimulus or 'no stimulus'}: {seconds:.1f} s, {size / 1e6:.1f} MB")


def time_decoding(film: Path) -> None:
    """Print the time to decode only the frames that other frames depend on."""
    media, start = container.probe(film), time.perf_counter()
    list(decoding.decode_frames(media, np.array([SECONDS * FPS - 1]), threading.Event(), care="rough"))
    print(f"  of which decoding {film.name}: {time.perf_counter() - start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--prediction", type=Path, help="a .npy or .npz, repeated to 100 s; the default is noise"
    )
    path = parser.parse_args().prediction
    noise = 0.2 * np.random.default_rng(0).standard_normal((SECONDS, N_VERTICES), dtype=np.float32)
    values = np.resize(tribe.load_prediction(path).data, noise.shape) if path else noise
    print(f"{os.cpu_count()} cores, nilearn {nilearn.__version__}")
    compare_frame(values[5])
    with tempfile.TemporaryDirectory() as name:
        np.save((folder := Path(name)) / "values.npy", values)
        films = [write_film(folder / f"{height}p.mp4", SECONDS, height).name for height in (360, 1080)]
        print(f"tribe export of {SECONDS} s, the whole process:")
        time_export(folder, "a.png")
        for film in (None, *films):
            time_export(folder, "a.html", film)
        time_decoding(folder / films[-1])
        for film in (None, films[-1]):
            time_export(folder, "a.mp4", film, rounds=1)


if __name__ == "__main__":
    main()
