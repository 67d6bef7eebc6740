"""A result folder that appears whole or not at all, and replaces nothing unasked."""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jaxhier.errors import InputError

RECORD = "run.json"  # marks a folder as a run's, and lists what the run wrote


def destination(out: Path | None, name: str, overwrite: bool) -> Path:
    """Where a run will go: `out`, or else the first free one of results/NAME, results/NAME-2, …"""
    if out is None and not overwrite:
        candidates = (Path("results", name if count == 1 else f"{name}-{count}") for count in itertools.count(1))
        out = next(path for path in candidates if not os.path.lexists(path))
    out = out or Path("results", name)
    if out.resolve() == Path.cwd():
        raise InputError("The result folder cannot be the working folder. Name a new one, such as --out results/first.")
    if not (parent := next(path for path in out.absolute().parents if path.exists())).is_dir():
        raise InputError(f"{out} cannot be made, because {parent} is a file.")
    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        _require_only_results(out)
        if not overwrite:
            raise InputError(f"{out} holds earlier results. Choose another --out, or replace them with --overwrite.")
    return out


def contents(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def _require_only_results(out: Path) -> None:
    try:
        record = json.loads((out / RECORD).read_bytes())
        _, written = record["versions"]["jaxhier"], {RECORD, *record["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{out} exists and is not a result folder. Choose another --out.") from None
    for name in contents(out):
        if name not in written:
            raise InputError(f"{out} also holds {name}, which is no result of that run. Choose another --out.")


@contextlib.contextmanager
def staged(out: Path, overwrite: bool) -> Iterator[Path]:
    """An empty folder to fill, which becomes `out` by one rename if the block ends well."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{out.name}.", suffix=".partial", dir=out.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        yield new
        for path in filter(Path.is_file, new.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())  # a full disk may show only now
        if overwrite and (out / RECORD).is_file():
            _require_only_results(out)
            out.rename(old)
        elif out.is_dir():
            out.rmdir()  # fails if another run has filled it meanwhile
        new.rename(out)
    finally:
        if old.exists() and not out.exists():
            old.rename(out)
        shutil.rmtree(scratch, ignore_errors=True)
