"""Compiling kernels, and keeping them between processes.

JAX's own cache is keyed by the traced program, so every process still pays for tracing, which takes longer
than a small job's work. Executables here are keyed by the call instead. That is sound only while all the code
that a kernel reaches is the package's own, so the command line turns it on and the library does not.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from jaxhier.numerics.loops import current_device

# XLA's library fusions copy each broadcast operand to memory, which doubles the time of our reductions.
# LLVM's higher levels take up to twice as long to compile, and the kernels run no faster.
_TUNING = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 1,
}

_folder: Path | None = None
_hasty = False
_loaded: dict[tuple, Callable[..., Any]] = {}


@contextlib.contextmanager
def compile_hastily(hasty: bool = True) -> Iterator[None]:
    """Skip optimisation: kernels compile in half the time and run at a fifth of the speed."""
    global _hasty
    before, _hasty = _hasty, hasty
    try:
        yield
    finally:
        _hasty = before


@contextlib.contextmanager
def keep_kernels(folder: Path | None) -> Iterator[None]:
    """Store executables in a folder that only this user can write to. Loading one runs its code."""
    global _folder
    before, _folder = _folder, folder
    try:
        yield
    finally:
        _folder = before


def call(function: Callable[..., Any], arrays: tuple, static: tuple, storable: bool, long_sums: bool = True) -> Any:
    """`jit(function)(*arrays, *static)`, with the last arguments static."""
    form = function, len(arrays), len(static), _hasty, long_sums
    # An executable that came from JAX's own cache cannot be stored again.
    if _folder is None or not storable or jax.config.jax_compilation_cache_dir:
        return _jitted(*form)(*arrays, *static)
    leaves, structure = jax.tree.flatten(arrays)
    types = tuple([(getattr(leaf, "shape", ()), getattr(leaf, "dtype", type(leaf))) for leaf in leaves])
    key = static, structure, types, _hasty, current_device()
    if key not in _loaded:
        name = hashlib.sha256(repr((_build(), _portable(static), *key[1:])).encode()).hexdigest()
        _loaded[key] = _load(_folder / name) or _store(_folder / name, _jitted(*form).lower(*arrays, *static))
    return _loaded[key](*arrays)


@functools.cache
def _jitted(function: Callable[..., Any], arrays: int, static: int, hasty: bool, long_sums: bool) -> Any:
    options = _TUNING | ({"xla_backend_optimization_level": 0} if hasty else {})
    # Summing as a tree takes a fifth of the compile time, and only long sums need it, for precision and speed.
    options |= {} if long_sums else {"xla_disable_hlo_passes": "tree_reduction_rewriter"}
    return jax.jit(function, static_argnums=range(arrays, arrays + static), compiler_options=options)


def _portable(value: Any) -> Any:
    """Static arguments without the addresses that a function's repr holds."""
    if isinstance(value, tuple):
        return tuple(map(_portable, value))
    if isinstance(value, functools.partial):
        return _portable((value.func, value.args, tuple(value.keywords.items())))
    named = getattr(value, "__qualname__", "<")
    return value if "<" in named else f"{value.__module__}.{named}"


@functools.cache
def _build() -> tuple:
    """Everything but the call that decides what a kernel compiles to."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    libraries = [metadata.version(name) for name in ("jax", "jaxlib", "numpyro", "optax", "numpy")]
    settings = sorted((name, value) for name, value in os.environ.items() if name.startswith(("JAX_", "XLA_")))
    settings = [setting for setting in settings if not setting[0].startswith("JAX_LOG")]
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return code, libraries, settings, platform.node(), _processor(), current_device().device_kind


def _processor() -> str:
    """The instruction sets here: a home folder may be shared between unlike machines."""
    return repr(np.show_config(mode="dicts")["SIMD Extensions"])


def _load(path: Path) -> Callable[..., Any] | None:
    try:
        stored = path.read_bytes()
        if stored[:32] != _checksum(path, content := stored[32:]):
            return None
        payload, inputs, outputs, uses_lapack = pickle.loads(content)
        if uses_lapack:  # its routines are bound only when one is lowered; until then a call would crash
            jax.jit(jax.numpy.linalg.qr).lower(np.eye(2))
        return serialize_executable.deserialize_and_load(payload, inputs, outputs, execution_devices=[current_device()])
    except Exception:  # absent, or not for this machine; either way it is compiled afresh
        return None


def _store(path: Path, lowered: Any) -> Callable[..., Any]:
    compiled = lowered.compile()
    content = pickle.dumps((*serialize_executable.serialize(compiled), "lapack" in lowered.as_text()))
    with contextlib.suppress(OSError):  # a file that is cut short, or that two processes wrote, fails its checksum
        path.write_bytes(_checksum(path, content) + content)
    return compiled


def _checksum(path: Path, content: bytes) -> bytes:
    """An executable is machine code, and one wrong bit in it can crash or give wrong numbers."""
    return hashlib.sha256(path.name.encode() + content).digest()
