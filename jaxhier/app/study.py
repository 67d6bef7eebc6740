"""Scaling studies: sweeps whose points are each measured in a fresh process and kept as they finish."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal

import msgspec

from jaxhier import __version__, limits
from jaxhier.app.config import Device, Section, convert
from jaxhier.errors import InputError
from jaxhier.progress import show_progress, track

Work = Literal["grid", "window", "fit", "check", "loo", "hmc", "batch"]
Size = Literal["resolution", "groups", "replicates", "chains", "draws", "batch", "devices"]

_MARKER = "study.json"
_SIZES = {  # besides groups and devices, which every kind of work has
    "grid": ("resolution",),
    "window": ("resolution",),
    "check": ("replicates",),
    "hmc": ("chains", "draws"),
    "batch": ("batch",),
}
_LIMITS = {"resolution": "grid points on one axis", "batch": "data sets", "devices": "chains"}


class Workload(Section, frozen=True):
    """One thing to time, on simulated data."""

    work: Work
    model: Literal["beta-binomial", "normal-normal", "gamma-poisson"] = "beta-binomial"
    groups: int = 71
    resolution: int = 512
    replicates: int = 100_000
    chains: int = 4
    draws: int = 1000
    batch: int = 1000
    devices: int = 1
    repeats: int = 3  # warm runs, of which the fastest counts


class Sweep(Workload, frozen=True, kw_only=True):
    name: str
    vary: Size
    values: tuple[int, ...]
    platforms: tuple[Literal["cpu", "gpu"], ...] = ()  # by default, the study's device

    def at(self, value: int) -> Workload:
        return Workload(*(value if name == self.vary else getattr(self, name) for name in Workload.__struct_fields__))  # type: ignore[arg-type]


class Study(Section, frozen=True):
    study: tuple[Sweep, ...]
    title: str | None = None
    seed: int = 0
    device: Device = "auto"


def parse_study(raw: dict[str, Any]) -> Study:
    study = convert(raw, Study)
    limits.require_seed(study.seed)
    if not study.study or len({sweep.name for sweep in study.study}) < len(study.study):
        raise InputError("study: give one or more [[study]] tables, each with its own name.")
    for index, sweep in enumerate(study.study):
        sizes = ("groups", "devices", *_SIZES.get(sweep.work, ()))
        if sweep.vary not in sizes:
            raise InputError(f"study[{index}].vary: the work {sweep.work!r} can vary {', '.join(sizes)}.")
        if not sweep.values or sweep.repeats < 1:
            raise InputError(f"study[{index}]: give some values, and at least 1 repeat.")
        for workload in map(sweep.at, sweep.values):
            for size in sizes:
                limits.require(_LIMITS.get(size, size), getattr(workload, size), least=1)
    return study


def run_study(raw: dict[str, Any], config: Path, out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Measure the points that `out` does not hold yet or, with `overwrite`, all of them."""
    study, out = parse_study(raw), out or Path("results", config.stem)
    if out.exists() and not (out / _MARKER).is_file() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not a study's folder. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    _write(out / _MARKER, msgspec.json.encode({"format": 1, "config": study}))
    (out / "points").mkdir(exist_ok=True)

    plan = [
        (sweep, platform, value)
        for sweep in study.study
        for platform in sweep.platforms or [study.device]
        for value in sweep.values
    ]
    rows, skipped = [], {}
    with show_progress():
        for sweep, platform, value in track(plan, "Points"):
            if (sweep.name, platform) in skipped:
                continue
            request = msgspec.json.encode({"workload": sweep.at(value), "device": platform, "seed": study.seed})
            path = out / "points" / f"{hashlib.sha256(request + __version__.encode()).hexdigest()[:20]}.json"
            if overwrite or not path.exists():
                done = _measure(request, sweep.at(value).devices)
                if done.returncode:
                    *_, reason = done.stderr.decode(errors="replace").strip().splitlines() or ["the process was killed"]
                    skipped[sweep.name, platform] = f"{sweep.name} on {platform}, from {sweep.vary} = {value}: {reason}"
                    continue
                _write(path, done.stdout)
            described = {
                "sweep": sweep.name,
                "work": sweep.work,
                "model": sweep.model,
                "vary": sweep.vary,
                "value": value,
            }
            rows.append(described | msgspec.json.decode(path.read_bytes()))
    if not rows:
        raise InputError(f"No point could be measured. {next(iter(skipped.values()))}")

    from jaxhier.report.scaling import write_study

    text, document = write_study(rows, list(skipped.values()), out)
    print(msgspec.json.encode(document).decode() if as_json else f"{text}\n\nResults are in {out}.")


def _measure(request: bytes, devices: int) -> subprocess.CompletedProcess[bytes]:
    environment = os.environ | {
        "JAXHIER_CACHE": "",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    return subprocess.run(
        [sys.executable, "-m", "jaxhier.app.measure"], input=request, capture_output=True, env=environment, check=False
    )


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".partial")
    draft.write_bytes(content)
    draft.replace(path)
