"""A result folder that appears whole or not at all, and replaces nothing unasked.

A run fills .NAME.RANDOM.partial/new, and holds a lock beside it. The system frees that lock however the run
ends, which tells a later run that what is left may go.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from jaxhier.errors import InputError

RECORD = "run.json"  # marks a folder as a run's, and lists what the run wrote

_SCRATCH = re.compile(r"\.(.+)\.\w{8}\.partial")


class Destination(NamedTuple):
    path: Path
    overwrite: bool
    numbered: bool  # whether any of PATH, PATH-2, … will do

    @classmethod
    def of(cls, out: Path | None, name: str, overwrite: bool) -> "Destination":
        """`out`, or else results/NAME. A place that the results could not take is refused before any work is done."""
        destination = cls(out or Path("results", name), overwrite, out is None and not overwrite)
        _check(*destination)
        return destination


def _check(out: Path, overwrite: bool, numbered: bool) -> None:
    if out.resolve() == Path.cwd():
        raise InputError("The result folder cannot be the working folder. Name a new one, such as --out results/first.")
    if not (parent := next(path for path in out.absolute().parents if path.exists())).is_dir():
        raise InputError(f"{out} cannot be made, because {parent} is a file.")
    _clear_abandoned(out.resolve().parent)
    if not numbered and os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        _require_only_results(out)
        if not overwrite:
            raise InputError(f"{out} holds earlier results. Choose another --out, or replace them with --overwrite.")


def publish(destination: Destination, fill: Callable[[Path], None]) -> Path:
    """Have `fill` write a folder, and give it its name by one rename. Returns that name.

    If something has taken the destination meanwhile, it is the first free one of PATH-2, PATH-3, …
    """
    out, overwrite, numbered = destination
    place = out.parent.resolve() / out.name if numbered else out.resolve()
    place.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{place.name}.", suffix=".partial", dir=place.parent))
    try:
        with FileLock(scratch / "lock"):
            (new := scratch / "new").mkdir()
            fill(new)
            for path in filter(Path.is_file, new.rglob("*")):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())  # a full disk may show only now
            with contextlib.suppress(InputError, OSError):  # whatever is in the way stays, and this goes beside it
                if overwrite and (place / RECORD).is_file():
                    _require_only_results(place)
                    place.rename(scratch / "old")
                elif not numbered:
                    place.rmdir()
            taken = _rename_to_free(new, place)
    finally:
        _discard(scratch, place)
    return out if taken == place else out.with_name(taken.name) if numbered else taken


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


def _rename_to_free(folder: Path, first: Path) -> Path:
    names = itertools.chain([first], (first.with_name(f"{first.name}-{count}") for count in itertools.count(2)))
    while True:
        if os.path.lexists(name := next(names)):
            continue
        try:
            return folder.rename(name)
        except OSError:
            if not os.path.lexists(name):  # else another run was quicker
                raise


def _discard(scratch: Path, place: Path) -> None:
    """Remove a run's scratch folder. Earlier results that it moved aside and never replaced go back."""
    if (scratch / "old").exists() and (scratch / "new").exists():
        _rename_to_free(scratch / "old", place)
    shutil.rmtree(scratch, ignore_errors=True)


def _clear_abandoned(parent: Path) -> None:
    for scratch in list(parent.glob(".*.partial")):
        with contextlib.suppress(OSError):  # it is locked, someone else's, or being cleared by another run
            named, held = _SCRATCH.fullmatch(scratch.name), {path.name for path in scratch.iterdir()}
            starting = held <= {"lock"} and time.time() - scratch.stat().st_mtime < 60  # and about to take its lock
            if named and held <= {"lock", "new", "old"} and not starting and not scratch.is_symlink():
                with FileLock(scratch / "lock", timeout=0):  # raises while its run is alive
                    pass
                _discard(scratch, parent / named[1])
