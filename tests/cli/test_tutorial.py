"""The tutorial's commands and programs run, and write the files that it names."""

import re
import shlex
from pathlib import Path

import nibabel
import numpy as np

from synthetic_media import write_film


def test_the_tutorial_runs(run, monkeypatch, media_weights, files, capsys):
    monkeypatch.setenv("TRIBE_WEIGHTS", str(media_weights))
    write_film("clip.mp4", 9, fps=4)
    Path("clip.tsv").write_text("text\tstart\tduration\nHello\t1\t1\n")
    Path("bold.json").write_text('{"RepetitionTime": 1.5}')
    volumes = np.random.default_rng(0).standard_normal((19, 23, 19, 14), dtype=np.float32)
    affine = nibabel.affines.from_matvec(10 * np.eye(3), (-90, -126, -72))
    nibabel.save(nibabel.Nifti1Image(volumes, affine), "bold.nii.gz")

    text = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
    text, n_shortened = re.subn(r"(bread chair cloud)[ a-z]+", r"\1", text)  # three words are enough here
    assert n_shortened == 1
    blocks, printed = re.findall(r"```(sh|python)\n(.*?)```", text, re.S), ""
    assert len(blocks) >= 8
    for language, block in blocks:
        if language == "python":
            exec(block, {})
            printed += capsys.readouterr().out
        for line in block.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            result = run(*arguments)
            assert (program, result.status) == ("tribe", 0), result.err
    assert set(re.findall(r"`(results/[\w./-]+)`", text)) <= set(files())
    assert len(re.findall(r"L_\w+ effect \S+ t -?\d\S* q \d", printed)) == 3
