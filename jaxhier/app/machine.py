"""Setting up the process for a command: its device, its peers on other hosts, and its cache of kernels."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import platformdirs

from jaxhier.errors import InputError

_PATIENCE = 30  # seconds of silence after which a process counts as lost


class Cluster(NamedTuple):
    """With no coordinator, JAX reads the layout from SLURM or Open MPI."""

    coordinator: str | None = None
    processes: int | None = None
    process: int | None = None


class Machine(NamedTuple):
    description: str
    leader: bool  # of several processes, the one that prints and writes


@contextlib.contextmanager
def prepared(device: str, cluster: Cluster | None = None) -> Iterator[Machine]:
    if device == "cpu" and "jax" not in sys.modules:
        os.environ["JAX_PLATFORMS"] = "cpu"  # or JAX would reserve a GPU's memory all the same
    import jax

    from jaxhier.inference.compilation import keep_kernels

    if cluster is not None:
        _join(cluster)
    try:
        found = jax.devices(None if device == "auto" else device)
    except RuntimeError:
        raise InputError(
            "No GPU is available to JAX. Install GPU support with the cuda extra (uv sync --extra cuda), "
            "or use --device cpu."
        ) from None
    description = f"{found[0].platform} ({len(found)} x {found[0].device_kind}"
    description += f", in {jax.process_count()} processes)" if cluster else ")"
    chosen = contextlib.nullcontext() if device == "auto" else jax.default_device(device)
    with chosen, keep_kernels(cache_folder()):
        yield Machine(description, jax.process_index() == 0)


def _join(cluster: Cluster) -> None:
    import jax

    coordinator, processes, process = cluster
    if cluster != Cluster() and not (coordinator and processes and process is not None and 0 <= process < processes):
        raise InputError("Give --coordinator HOST:PORT, --processes N and --process I (0 to N - 1) together.")
    # The collectives library prints its greetings to standard output, where they would spoil the JSON.
    sys.stdout = os.fdopen(os.dup(1), "w", errors="backslashreplace")
    os.dup2(2, 1)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,  # by default it would listen on every interface
            heartbeat_timeout_seconds=_PATIENCE,
        )
    except ValueError as error:
        raise InputError(f"--distributed found no SLURM or Open MPI job ({error}). Give --coordinator.") from None


def cache_folder() -> Path | None:
    """The user's private cache, or None where there cannot be one. JAXHIER_CACHE moves it or, if empty, ends it."""
    setting = os.environ.get("JAXHIER_CACHE", platformdirs.user_cache_dir("jaxhier"))
    if not setting:
        return None
    folder = Path(setting, "kernels")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    private = os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
    return folder if private else None
