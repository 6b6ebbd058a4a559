"""`predict` and `extract` for a single stimulus, which needs no manifest."""

from typing import Any

from tribe.batch.request import Request
from tribe.batch.worker import Job, Worker
from tribe.cli import console, reports
from tribe.cli.outputs import Outputs
from tribe.core.features import Features
from tribe.inputs.discovery import InputFiles
from tribe.outputs.registry import format_of


def run_single(request: Request, stimulus: InputFiles, outputs: Outputs) -> dict[str, Any]:
    """Do the work, say what was done, and return the same for `--json`."""
    path, arrays = stimulus.path, stimulus.arrays
    worker, paths = Worker(request), outputs.paths_for_input(path)
    outputs.check_masks(path, request.possible_spaces, request.saving.force)
    paths = [output for output in paths if request.should_write(output, path)]
    with console.show_progress(writing=paths[0].name) as progress:
        job = Job(stimulus, tuple(paths), mask_folders=tuple(outputs.mask_folders))
        written = worker.run_alone(job, progress)
    result, files, table = (
        written.result,
        list(dict.fromkeys(file for group in written.files for file in group)),
        written.words_table,
    )
    if result.words and (source := (result.summary()["extractors"] or {}).get("words")):
        can_correct = written.words_were_recognised and request.predicts
        advice = "; `tribe extract` saves them for correcting" if can_correct else ""
        console.say(f"Used {len(result.words)} words from {source}{advice}")
    reports.say_fast_error([result.summary()])
    if request.predicting.fast and not result.summary()["fast_error"]:
        console.say("--fast changed nothing: it acts only when a video or over 1,025 words are extracted")
    if isinstance(result, Features):
        console.say(f"Wrote {', '.join(map(str, files))} ({', '.join(result.arrays)}; {result.duration:g} s)")
        if table:
            console.say(f"Wrote {table}; if you correct it, the same command will use your words")
        summary = {"outputs": [str(file) for file in (*files, table) if file], **result.summary()}
    else:
        resampled = [path for path in paths if request.saving_for(path).resamples(format_of(path).options)]
        reports.say_predicted(result.provenance, worker.device, worker.predictor.config.inputs)
        summary = reports.report_saved(result, files, request.saving, resampled)
    name = ", ".join(map(str, arrays.values() if arrays else [path]))
    return {"device": worker.device, "results": [{"input": name, **summary}]}
