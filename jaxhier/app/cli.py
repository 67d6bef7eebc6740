"""The `jaxhier` command. Arguments and configs are checked before JAX is imported."""

import argparse
import contextlib
import gc
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxhier.app import stopping
from jaxhier.app.arguments import as_tables, build_parser
from jaxhier.errors import InputError
from jaxhier.escapes import harmless


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status: 0, 2 for input that the user must change, 1 if the machine failed, 130 if interrupted."""
    try:
        _execute(build_parser().parse_args(argv))
        sys.stdout.flush()
    except InputError as error:
        return _fail(str(error), 2)
    except BrokenPipeError:  # the reader has seen enough, as with `| head`
        pass
    except OSError as error:
        return _fail(" ".join([f"{error}.", *getattr(error, "__notes__", ())]), 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    return 0


def entry() -> None:
    """`main`, for a process that does nothing else."""
    stopping.obey_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(200_000)  # imports and tracing make many objects and little garbage
    try:
        status = main()
    except Exception:
        stopping.end_after_failure(1, explained=False)
        raise
    if status:
        stopping.end_after_failure(status, explained=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or what could not be written would fail again
    gc.freeze()
    sys.exit(status)


def _fail(message: str, status: int) -> int:
    print(f"jaxhier: {harmless(message)}", file=sys.stderr)
    return status


def _execute(arguments: argparse.Namespace) -> None:
    from jaxhier.app import folder, machine
    from jaxhier.app.config import parse_config, read_toml
    from jaxhier.app.migration import with_defaults_of_its_time
    from jaxhier.data.datasets import CREDITS
    from jaxhier.models.catalogue import BUNDLED
    from jaxhier.progress import show_progress

    raw = as_tables(arguments)
    if arguments.command == "run":
        raw, name = read_toml(arguments.config) | raw, arguments.config.stem
        if "study" in raw:
            from jaxhier.app.study import run_study

            return run_study(raw, arguments.config, arguments.out, arguments.overwrite, arguments.json)
        config = parse_config(with_defaults_of_its_time(raw, arguments.config), arguments.config.parent)
    else:
        file = raw["data"]["file"]
        if file in CREDITS and not Path(file).is_file():
            raw["data"]["dataset"] = raw["data"].pop("file")
        config, name = parse_config(raw), Path(file).stem
        if config.hmc is not None and config.method != "hmc" and arguments.command != "report":
            raise InputError("The options of HMC need --method hmc.")
    out = folder.Destination.of(arguments.out, name, arguments.overwrite) if "out" in arguments else None

    cluster = machine.Cluster(arguments.coordinator, arguments.processes, arguments.process)
    joined = arguments.distributed or cluster != machine.Cluster()
    with contextlib.ExitStack() as stack:
        here = stack.enter_context(
            machine.prepared(config.device, cluster if joined else None, config.model in BUNDLED)
        )
        stack.enter_context(show_progress(here.leader))
        from jaxhier.app import commands

        job = commands.Job(config, here, arguments.json)
        job.machine = stack.enter_context(here.for_job(job.suits_a_cpu))
        if out is not None:
            from jaxhier.app.runner import run
            from jaxhier.runtime.compilation import compile_hastily

            with compile_hastily(job.brief):
                return run(job, out)
        if arguments.command == "check":
            return commands.check(job, arguments.replicate)
        return getattr(commands, arguments.command)(job)
