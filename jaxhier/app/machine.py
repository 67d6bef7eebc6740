"""Setting up the process for a command: its device, its peers on other hosts, and its cache of kernels."""

import contextlib
import logging
import logging.handlers
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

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
    free: bool = False  # whether the choice of device was left to us

    @contextlib.contextmanager
    def for_job(self, small: bool) -> Iterator["Machine"]:
        """A small job stays on the CPU if it may: there it is over before a GPU's kernels would have compiled."""
        import jax

        if not (small and self.free):
            yield self
            return
        with jax.default_device("cpu"):
            yield self._replace(description=_described(jax.devices("cpu")))

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """End the shared work. Every process must enter; inside, each computes on its own device and waits for none."""
        import jax

        from jaxhier.numerics.loops import current_device

        if not jax.distributed.is_initialized():
            yield
            return
        jax.distributed.shutdown()
        with jax.default_device(current_device()):
            yield


@contextlib.contextmanager
def prepared(device: str, cluster: Cluster | None = None, keep: bool = True) -> Iterator[Machine]:
    """`keep` is whether kernels may be stored, which is sound only if all the code that they reach is ours."""
    if device == "cpu" and "jax" not in sys.modules:
        os.environ["JAX_PLATFORMS"] = "cpu"  # or JAX would reserve a GPU's memory all the same
    import jax

    from jaxhier.runtime.compilation import keep_kernels

    if cluster is not None:
        _join(cluster)
    found = _devices(device)
    description = _described(found, f", in {jax.process_count()} processes" * bool(cluster))
    free = device == "auto" and cluster is None and not jax.config.jax_platforms
    chosen = contextlib.nullcontext() if device == "auto" else jax.default_device(device)
    try:
        with chosen, keep_kernels(cache_folder() if keep else None):
            yield Machine(description, jax.process_index() == 0, free)
    except jax.errors.JaxRuntimeError as error:
        if cluster is None:
            raise
        raise OSError(
            f"The shared work failed, as it does when a process is lost: {str(error).splitlines()[0]}"
        ) from None


def _described(devices: list[Any], where: str = "") -> str:
    return f"{devices[0].platform} ({len(devices)} x {devices[0].device_kind}{where})"


def _devices(device: str) -> list[Any]:
    """The devices of this kind. JAX raises some reasons why a GPU did not start, and only logs others."""
    import jax

    logger, log = logging.getLogger("jax._src.xla_bridge"), logging.handlers.BufferingHandler(100)
    log.setLevel(logging.WARNING)
    logger.addHandler(log)
    failures = []
    try:
        found = jax.devices(None if device == "auto" else device)
    except (RuntimeError, AssertionError) as error:  # the second, if JAX_PLATFORMS names only an absent GPU
        found, failures = [], [str(error) or f"JAX_PLATFORMS is {jax.config.jax_platforms}"]
    finally:
        logger.removeHandler(log)
    logged = [str(record.exc_info[1]) if record.exc_info else record.getMessage() for record in log.buffer]
    reasons = " ".join(" ".join(logged + failures).split())
    if not found:
        raise InputError(
            f"No GPU is available to JAX, which says: {reasons.rstrip('.')}. Install GPU support with the cuda extra "
            "(uv sync --extra cuda, or cuda12 for an older driver or card), or use --device cpu."
        )
    if reasons:
        print(f"jaxhier: JAX says: {reasons}", file=sys.stderr)
    return found


def _join(cluster: Cluster) -> None:
    import jax

    coordinator, processes, process = cluster
    if cluster != Cluster() and not (coordinator and processes and process is not None and 0 <= process < processes):
        raise InputError("Give --coordinator HOST:PORT, --processes N and --process I (0 to N - 1) together.")
    # The collectives library prints its greetings to standard output, where they would spoil the JSON.
    sys.stdout = os.fdopen(os.dup(1), "w", errors="backslashreplace")
    os.dup2(2, 1)
    jax.config.update("jax_enable_preemption_service", False)  # which would take SIGTERM for itself
    notice = threading.Timer(10, print, ["Waiting up to 5 minutes for the other processes ..."], {"file": sys.stderr})
    notice.start()
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            local_device_ids=None if process is None else _own_gpu(process),
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,  # by default it would listen on every interface
            heartbeat_timeout_seconds=_PATIENCE,
        )
    except ValueError as error:
        raise InputError(f"--distributed found no SLURM or Open MPI job ({error}). Give --coordinator.") from None
    finally:
        notice.cancel()


def _own_gpu(process: int) -> list[int] | None:
    """One GPU for each process, as under SLURM: a machine's processes take its cards in turn."""
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):  # the user's choice, which JAX reads
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = len(visible.split(",")) if visible else len(list(Path("/dev").glob("nvidia[0-9]*")))
    return [process % cards if cards else process]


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
