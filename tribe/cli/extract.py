"""`tribe extract`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tribe.cli import console, flags
from tribe.options import check_runtime_options, parse_modalities
from tribe.staging import as_path, check_writable, write_together

if TYPE_CHECKING:
    from tribe import Features
    from tribe.stimuli.raw import RawStimulus
    from tribe.words import Word


def extract(
    inputs: Annotated[list[Path], Argument(metavar="INPUT", help=flags.STIMULI + ".", show_default=False)],
    output: Annotated[
        list[str],
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .npz or .safetensors file, or a folder. May repeat.",
            show_default=False,
        ),
    ],
    formats: Annotated[
        list[str] | None,
        Option("--format", metavar="SUFFIX", help="What to write into a folder.", show_default="npz"),
    ] = None,
    modalities: flags.Modalities = None,
    words: flags.Words = None,
    language: flags.Language = None,
    duration: flags.Duration = None,
    weights: flags.Weights = None,
    device: flags.Device = "auto",
    backend: flags.Backend = "auto",
    precision: flags.Precision = "auto",
    text_model: flags.TextModel = None,
    audio_model: flags.AudioModel = None,
    video_model: flags.VideoModel = None,
    speech_model: flags.SpeechModel = None,
    cache_dir: flags.CacheDir = None,
    no_cache: flags.NoCache = False,
    as_json: flags.Json = False,
    debug: flags.Debug = False,
) -> None:
    """Turn stimuli into feature files, for reuse or for another machine. Needs only the weights' config."""
    from tribe.cli.inputs import Inputs, stage
    from tribe.cli.outputs import plan_files
    from tribe.features import check_feature_name
    from tribe.model import open_catalogue
    from tribe.stimuli import needing_extraction
    from tribe.stimuli.cache import Cache, cache_folder
    from tribe.stimuli.transcripts import RECOGNISED

    check_runtime_options(device, backend, precision)
    chosen = parse_modalities(",".join(modalities) if modalities else None)
    paths = [as_path(path) for path in inputs]
    files, _ = plan_files(output, formats, paths, ["npz", "safetensors"], check_feature_name)
    stimuli = Inputs.open(paths, {}, chosen, words, language, duration)
    for path in (path for own in files for path in own):
        check_writable(path, stimuli.files)
    cache = Cache(None if no_cache else cache_folder(cache_dir))
    models = {"text": text_model, "audio": audio_model, "video": video_model, "speech": speech_model}
    catalogue = open_catalogue(weights, models)
    catalogue.check(stimuli.modalities, stimuli.needs_recognition)

    from tribe.network.runtime import Runtime
    from tribe.stimuli.extraction import Extractor

    runtime = Runtime.choose(device, backend, precision)
    extractor = Extractor(catalogue, runtime, cache)

    def extract_one(index: int, given: "Features | RawStimulus") -> dict[str, Any]:
        stimulus = needing_extraction(given)
        features, written = extractor.extract(stimulus, stage), list(files[index])
        if features.words and features.extractors:
            console.say(f"Took {len(features.words)} words from {features.extractors['words']}")
        for path in written:
            features.save(path)
        console.say(
            f"Wrote {', '.join(map(str, written))} ({', '.join(features.arrays)}; {stimulus.duration:g} s)"
        )
        if features.words and stimulus.needs_recognition:
            written += _save_words(features.words, written[0].with_suffix(RECOGNISED))
        return {
            "outputs": list(map(str, written)),
            "duration": features.duration,
            "shapes": {name: array.shape for name, array in features.arrays.items()},
            "words": len(features.words or ()),
            "extractors": features.extractors,
        }

    stimuli.each(extract_one, device=str(runtime.device), as_json=as_json, debug=debug)


def _save_words(words: "tuple[Word, ...]", path: Path) -> list[Path]:
    """A file that is there already may hold corrections, so it is never replaced."""
    from tribe.stimuli.transcripts.tables import as_table

    table = as_table(words).encode()
    check_writable(path)
    if path.exists() and path.read_bytes() != table:
        console.warning(f"{path} has other words and was kept, but not used; to use it, add --words {path}")
        return []
    write_together({path: partial(Path.write_bytes, data=table)})
    console.say(f"Wrote {path}; after correcting it, run again with --words {path}")
    return [path]
