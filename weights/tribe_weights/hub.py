"""Checkpoints on the Hugging Face hub, through its cache."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tribe_weights.errors import HubError, first_line
from tribe_weights.files import CONFIG_NAME, WEIGHTS_NAMES, build_args_names

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", re.ASCII)


def is_hub_id(name: str) -> bool:
    """Whether the name reads as `owner/repository[@revision]` and not as a file."""
    return bool(_HUB_ID.fullmatch(name)) and not name.endswith((".ckpt", ".safetensors", ".yaml"))


def cached(name: str) -> Path | None:
    """The weights file if the cache holds it. This never touches the network."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = name.partition("@")
    with explained(name):
        config, *found = (
            try_to_load_from_cache(repository, file, revision=revision or None)
            for file in (CONFIG_NAME, *WEIGHTS_NAMES)
        )
    # The cache also remembers that a file does not exist; None means that nobody has asked for it yet.
    return next((Path(path) for path in found if isinstance(path, str) and config is not None), None)


def cached_file(name: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = name.partition("@")
    with explained(name):
        found = try_to_load_from_cache(repository, file, revision=revision or None)
    return Path(found) if isinstance(found, str) else None


def fetch_config(name: str) -> Path:
    """The cached weights, else config.yaml alone, else weights that carry their own config."""
    from huggingface_hub import errors, hf_hub_download

    if found := cached(name) or cached_file(name, CONFIG_NAME):
        return found
    repository, _, revision = name.partition("@")
    current_commit(name)  # fails at once where a download would retry
    with explained(name), suppress(errors.RemoteEntryNotFoundError):
        return Path(hf_hub_download(repository, CONFIG_NAME, revision=revision or None))
    return fetch(name)


def fetch(name: str, *, refresh: bool = False, force: bool = False) -> Path:
    """The weights file, downloaded with its config if need be. Its folder is named for the commit.

    A cached copy is used without asking the hub, so that results do not change under a running
    study and an offline machine never waits. `refresh` asks the hub for the current commit, and
    `force` then downloads even what the cache holds.
    """
    from huggingface_hub import hf_hub_download

    if not refresh and (weights := cached(name)):
        return weights
    repository, _, revision = name.partition("@")
    commit = current_commit(name)
    with explained(name):
        weights = _download(repository, commit, force)
        # Asking by name moves the cache's pointer to this commit. It comes last, so that
        # a failed download leaves the earlier commit in use.
        hf_hub_download(repository, weights.name, revision=revision or None)
    return weights


def current_commit(name: str, file: str = CONFIG_NAME) -> str:
    """Ask the hub. Unlike a download, this neither retries for long nor falls back to the cache."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    repository, _, revision = name.partition("@")
    with explained(name):
        try:
            url = hf_hub_url(repository, file, revision=revision or None)
            commit = get_hf_file_metadata(url, timeout=10).commit_hash
        except errors.RemoteEntryNotFoundError as error:  # a converted file needs no config
            commit = error.response.headers.get("X-Repo-Commit")
    if not commit:
        raise HubError(f"{name}: the answer did not come from the hub; check the proxy and HF_ENDPOINT")
    return commit


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except HubError:
        raise
    except Exception as error:  # the HTTP client, and so its exceptions, differ between hub releases
        raise HubError(f"{name}: {_explain(error)}") from error


def _download(repository: str, commit: str, force: bool) -> Path:
    from huggingface_hub import errors, hf_hub_download

    def first_that_exists(*names: str) -> Path | None:
        for name in names:
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(repository, name, revision=commit, force_download=force))
        return None

    # The weights come last, so that a cached weights file means a complete checkpoint.
    first_that_exists(CONFIG_NAME)
    for name in WEIGHTS_NAMES:
        if name.endswith(".safetensors"):
            first_that_exists(*build_args_names(name))
        if weights := first_that_exists(name):
            return weights
    raise HubError(f"{repository}: the repository has none of {', '.join(WEIGHTS_NAMES)}; check the name")


def _explain(error: BaseException) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return "the repository is gated; request access on its hub page, then run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the repository has no such revision; check what follows the @"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status == 404:
        return "no such folder here and no such repository on the hub; check the name, or run `hf auth login`"
    if status in (401, 403):
        return f"the hub refused the download (HTTP {status}); run `hf auth login`, or name a local copy"
    if status:
        return f"the hub failed (HTTP {status}); try again later, or name a local copy"
    if constants.HF_HUB_OFFLINE:
        return "not in the cache, and HF_HUB_OFFLINE is set; run `tribe weights pull` online first"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
        return f"cannot write to the hub's cache ({first_line(error)}); free space, or set HF_HOME"
    return f"the hub cannot be reached ({first_line(error)}); check the connection, or name a local copy"
