"""Share a run's jobs among Dask workers. Each worker keeps its model and writes its own files."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

from tribe.batch.receipts import Output
from tribe.batch.request import Request
from tribe.batch.worker import Job, JobResult, Worker
from tribe.core.errors import TribeError
from tribe.core.signals import stop_signals
from tribe.core.threads import core_count
from tribe.core.writing import stop_writing
from tribe.inputs import suffixes
from tribe_weights.config import MODALITIES
from tribe_weights.errors import first_line

_MAX_JOBS_PER_TASK = 32  # feature files go together to share batches; media go one at a time
_CONNECT_SECONDS = 15

_lock = threading.Lock()
_loaded: list[tuple[object, Worker]] = []  # this process's worker, with the request that it serves


def check_installed(scheduler: str | None) -> None:
    """Raise unless the packages for a cluster are there. Only a local cluster has to make certificates."""
    if not find_spec("distributed") or not (scheduler or find_spec("cryptography")):
        raise TribeError(
            "several devices and --scheduler need Dask and cryptography; "
            "install the extra: pip install '.[cluster]'"
        )


@contextmanager
def connect(scheduler: str | None, n_devices: int) -> Iterator[Any]:
    """Yield a Dask client of that scheduler, or of a new local cluster with one worker for each device."""
    import dask
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if not scheduler:
            threads = str(max(1, core_count() // n_devices))  # Dask's default is one
            settings = {
                "distributed.nanny.pre-spawn-environ.OMP_NUM_THREADS": threads,
                "distributed.nanny.pre-spawn-environ.MKL_NUM_THREADS": threads,
                # The status pages need no certificate, and would show logs and file names to other users.
                "distributed.scheduler.http.routes": [],
                "distributed.worker.http.routes": [],
            }
            stack.enter_context(dask.config.set(settings))
            _start_resource_tracker()
            scheduler = stack.enter_context(
                _start_ignoring_interrupts(
                    LocalCluster,
                    n_workers=n_devices,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    security=True,  # throwaway certificates; otherwise any user could run code on the workers
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    worker_dashboard_address="127.0.0.1:0",
                    memory_limit=0,  # mapped weights count as memory, and Dask would pause the worker
                    silence_logs=logging.CRITICAL,
                    preload=[__name__],  # each worker calls `dask_setup` and `dask_teardown`
                )
            )
        try:
            client = stack.enter_context(Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise TribeError(f"no Dask scheduler answers at {scheduler} ({first_line(error)})") from error
        except (
            TypeError,
            RuntimeError,
        ) as error:  # how Dask reports an address that its TLS settings contradict
            raise TribeError(
                f"Dask's TLS settings (distributed.comm.tls) do not suit {scheduler}: {first_line(error)}"
            ) from error
        yield client


def dask_setup(worker: object) -> None:
    """Let a local worker finish its renames when SIGTERM or SIGHUP reaches all processes of the run."""

    def stop(number: int, frame: object) -> None:
        stop_writing()
        os._exit(128 + number)

    for number in stop_signals():
        signal.signal(number, stop)


def dask_teardown(worker: object) -> None:
    """Stop a local worker's writing when the cluster closes, since Dask then kills one that is busy."""
    stop_writing()


def _start_resource_tracker() -> None:
    """Start Python's helper process with SIGHUP blocked, or a closing terminal ends it amid tracebacks."""
    if hasattr(signal, "SIGHUP"):  # Windows has neither the signal nor the helper
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        try:
            resource_tracker.ensure_running()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start_ignoring_interrupts(start: Callable[..., Any], **options: Any) -> Any:
    """Start processes that ignore Ctrl-C, so that this process alone decides how to stop."""
    if threading.current_thread() is not threading.main_thread():
        return start(**options)
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        return start(**options)
    finally:
        signal.signal(signal.SIGINT, previous)


def run_jobs(
    client: Any, request: Request, devices: Sequence[str], jobs: list[Job], identities: dict[str, str]
) -> Generator[JobResult, None, None]:
    """Submit the jobs, and yield their results as they finish."""
    from distributed import KilledWorker, as_completed

    request = request.for_other_processes()
    tasks, running = {}, as_completed(loop=client.loop)

    def submit(task: list[Job]) -> None:
        future = client.submit(_run_task, request, tuple(devices), _Task(task), identities, pure=False)
        tasks[future] = task
        running.add(future)

    for task in _split_into_tasks([_with_absolute_paths(job) for job in jobs], len(client.nthreads())):
        submit(task)
    for future in running:
        task = tasks.pop(future)
        try:
            yield from future.result()
        except KilledWorker:
            for job in task:  # try each job alone, to find the one that kills workers
                if len(task) > 1:
                    submit([job])
                else:
                    yield JobResult(
                        job.index, f"{job.stimulus.path}: its workers died; give them more memory"
                    )
        except TribeError:
            raise
        except Exception as error:
            raise TribeError(
                f"the cluster failed ({type(error).__name__}: {first_line(error)}); check that it is up "
                "and that its workers have this version of tribe, then run again"
            ) from error
        future.release()


class _Task:
    """A list of jobs in a wrapper. Dask would search a plain list's contents for futures, which is slow."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs


def _split_into_tasks(jobs: list[Job], n_workers: int) -> Iterator[list[Job]]:
    size = min(_MAX_JOBS_PER_TASK, max(1, len(jobs) // (4 * max(n_workers, 2))))
    features = [job for job in jobs if job.stimulus.suffix not in suffixes.RAW]
    yield from ([job] for job in jobs if job.stimulus.suffix in suffixes.RAW)
    yield from (features[first : first + size] for first in range(0, len(features), size))


def _with_absolute_paths(job: Job) -> Job:
    """Return a job that means the same in a worker's own working directory."""
    stimulus = job.stimulus
    arrays = {name: path.absolute() for name, path in (stimulus.arrays or {}).items()} or None
    files = tuple(path.absolute() for path in stimulus.files)
    outputs = [Output(output.folder.absolute(), output.name) for output in job.outputs]
    stimulus = replace(stimulus, path=stimulus.path.absolute(), files=files, arrays=arrays)
    return Job.in_run(job.index, stimulus, outputs, map(Path.absolute, job.all_paths))


def _run_task(
    request: Request, devices: tuple[str, ...], task: _Task, identities: dict[str, str]
) -> list[JobResult]:
    """Do a task's jobs. This runs on a Dask worker."""
    from distributed import get_worker

    # A local cluster names its workers 0, 1 and so on, and a restarted worker keeps its name.
    device = devices[int(get_worker().name)] if len(devices) > 1 else devices[0]
    request = replace(request, loading=replace(request.loading, device=device))
    with _lock:  # a worker with several threads still has only one device
        key = request, identities
        if not _loaded or _loaded[0][0] != key:
            _loaded[:] = [(key, Worker(request))]
        worker = _loaded[0][1]
        worker.check(task.jobs[0].paths, [role for role in identities if role in MODALITIES])
        return list(worker.run_many(task.jobs, identities))
