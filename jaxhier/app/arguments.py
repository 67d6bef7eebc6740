"""The command line's options. Each sets the key of a config that its `dest` names."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from jaxhier import __version__
from jaxhier.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} should have the form NAME=VALUE")
    return name.strip(), value


def _contrast(text: str) -> tuple[str, dict[str, float]]:
    terms = (term.rpartition(":") for term in _names(text))
    return text, {name: float(weight) for name, _, weight in terms}


def _prediction(text: str) -> tuple[str, list[float | str]]:
    name, values = _pair(text)
    return name, [_number_or_text(value) for value in _names(values)]


def _group(parser: argparse.ArgumentParser, title: str, section: str) -> Callable[..., None]:
    group = parser.add_argument_group(title)

    def add(flag: str, text: str, metavar: Any = None, key: str | None = None, **options: Any) -> None:
        dest = ".".join(filter(None, [section, key or flag[2:].replace("-", "_")]))
        shown = {} if metavar is None else {"metavar": metavar}
        group.add_argument(flag, dest=dest, help=text, default=argparse.SUPPRESS, **shown, **options)

    return add


def _add_job(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="beta-binomial, normal-normal, gamma-poisson, or your own as FILE.py:CLASS"
    )
    parser.add_argument("data.file", metavar="FILE", help="CSV, TSV, xlsx or Parquet, or a bundled data set's name")
    parser.add_argument("--seed", type=int, default=argparse.SUPPRESS, help="default 0")

    add = _group(parser, "data", "data")
    add("--column", "your header for one of ours; may repeat", "y=Deaths", "columns", type=_pair, action="append")
    add("--measure", "compute effect sizes: OR, RR, RD, MD, SMD, ROM or ZCOR", "NAME", type=str.upper)
    add(
        "--covariates",
        "columns to regress on; log(NAME) takes a log, factor(NAME) makes categories",
        "A,B",
        type=_names,
    )
    add("--by", "treat each value of this column as its own data set", "COLUMN")
    add("--uncertainty", "which column to use, where there are several", choices=("se", "variance", "margin"))
    add("--margin-multiple", "standard errors in a margin; default 2", "K", type=float)
    add("--sigma", "rows are individual observations with this known sd", "SD", type=float)
    add("--independent", "rows that share a label are separate groups", action="store_true")
    add("--sum", "rows that share a label are parts of one group: add their counts", action="store_true")
    add("--keep-totals", "rows that look like totals or pooled estimates are groups", action="store_true")
    add("--decimal", "the decimal mark, where the file leaves it open", "MARK")
    add("--sheet", "the workbook's sheet", "NAME")
    add("--encoding", "of a text file; default UTF-8", "NAME")

    add = _group(parser, "priors, as FAMILY:NUMBERS", "priors")
    add("--mu-prior", "normal-normal: flat or normal:MEAN,SD", "P", "mu")
    add("--tau-prior", "normal-normal: flat, half-normal:0.5, half-cauchy:5, uniform:0,10 ...", "P", "tau")
    add("--mean-prior", "rates: beta:A,B or logit-normal:MEAN,SD; events: gamma:SHAPE,RATE ...", "P", "mean")
    add("--concentration-prior", "beta-binomial: log-normal:3,2, pareto:1,1.5 ...", "P", "concentration")
    add("--cv-prior", "gamma-poisson: default half-normal:2", "P", "cv")
    add("--coefficient-prior", "with covariates: flat or normal:MEAN,SD", "P", "coefficient")

    add = _group(parser, "method", "fit")
    add("--method", "grid (exact; the default), hmc, laplace or empirical-bayes", "NAME")
    add("--window", "fix the grid's location and spread axes", ("LOW", "HIGH") * 2, type=float, nargs=4)
    add("--resolution", "points on each axis of the window; default 512", "N", type=int, nargs="+")

    add = _group(parser, "HMC", "hmc")
    add("--chains", "default 4", "N", type=int)
    add("--draws", "kept in each chain; default 1000", "N", type=int)
    add("--warmup", "default: only what the form needs", "N", type=int)
    add("--sampler", "nuts (the default) or hmc", "NAME")
    add("--form", "marginal (the default), centred or non-centred", "NAME")


def _add_questions(parser: argparse.ArgumentParser) -> None:
    add = _group(parser, "questions", "questions")
    add("--level", "of intervals; default 0.95", "P", type=float)
    add("--interval", "central (the default) or shortest", "KIND")
    add("--threshold", "P(theta > X), or 'mean'; may repeat", "X", "thresholds", type=_number_or_text, action="append")
    add("--ranks", "each group's rank", action="store_true")
    add("--best", "P(best) and P(worst), where the best is highest or lowest", "END")
    add("--differences", "every pair of groups", action="store_true")
    add("--new-size", "a new group's outcome at this n, se or exposure", "N,N", type=_numbers)
    add("--new-threshold", "the chance that this outcome is above Y", "Y", type=float)
    add("--mixture", "a new group as a mixture prior", action="store_true")
    add("--sensitivity", "refit under twenty other priors", action="store_true")
    add("--compare", "with complete pooling, by leave-one-out", action="store_true")
    add("--contrast", "of coefficients; may repeat", "A:1,B:-1", "contrasts", type=_contrast, action="append")
    add(
        "--predict",
        "at these values; once for each covariate",
        "A=1,2",
        "predictions",
        type=_prediction,
        action="append",
    )
    add("--no-loo", "skip leave-one-out", key="loo", action="store_false")
    add("--no-figures", "skip the plots", key="figures", action="store_false")


def _add_machine(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("machine")
    group.add_argument("--device", default=argparse.SUPPRESS, choices=("auto", "cpu", "gpu"))
    group.add_argument("--distributed", action="store_true", help="share the work among a SLURM or Open MPI job")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or among processes that meet at this address")
    group.add_argument("--processes", metavar="N", type=int, help="how many they are")
    group.add_argument("--process", metavar="I", type=int, help="this one's number, from 0")


def build_parser() -> argparse.ArgumentParser:
    root = _Parser(prog="jaxhier", description="Exact, fast Bayesian partial pooling.", allow_abbrev=False)
    root.add_argument("--version", action="version", version=f"jaxhier {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    titles = {
        "run": "run a config and write a result folder",
        "fit": "print the posterior of a data file",
        "check": "print posterior predictive p-values",
        "loo": "print leave-one-group-out scores",
        "report": "answer questions about a data file, and write a result folder",
        "calibrate": "test a model and method on data simulated from its priors",
    }
    for name, title in titles.items():
        parser = commands.add_parser(name, help=title, description=title.capitalize() + ".", allow_abbrev=False)
        parser.add_argument("--json", action="store_true", help="print one JSON document and nothing else")
        if name in ("run", "report"):
            parser.add_argument("--out", metavar="DIR", type=Path, help="default: a new folder under results/")
            parser.add_argument("--overwrite", action="store_true", help="replace earlier results there")
        if name == "run":
            parser.add_argument("config", metavar="CONFIG.toml", type=Path)
            parser.add_argument("--seed", type=int, default=argparse.SUPPRESS, help="in place of the config's")
        else:
            _add_job(parser)
        add = _group(parser, "output", "questions")
        if name in ("fit", "report"):
            add("--quantiles", "default 0.025,0.5,0.975", "P,P", type=_numbers)
        if name in ("check", "report"):
            add("--replicates", "replicated data sets; default 10000", "N", type=int)
            add("--statistics", "such as mean,q90,chi_square, or all", "A,B", type=_names)
        if name == "check":
            parser.add_argument(
                "--replicate", choices=("same", "new"), default="same", help="which groups to replicate"
            )
        if name == "report":
            _add_questions(parser)
        if name == "calibrate":
            parser.add_argument("--simulations", dest="calibration.simulations", metavar="N", type=int, default=1000)
        _add_machine(parser)
    return root


def as_tables(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, laid out as in a config."""
    raw: dict[str, Any] = {}
    for dest, value in vars(arguments).items():
        section, dot, key = dest.partition(".")
        if key in ("columns", "contrasts", "predictions"):
            if len(dict(value)) < len(value):
                raise InputError(f"Two of the {key} have one name. Give each name once, with all its values.")
            value = dict(value)
        elif key == "window":
            value = value[:2], value[2:]
        elif key == "resolution" and len(value) == 1:
            value = value[0]
        if dot:
            raw.setdefault(section, {})[key] = value
        elif dest in ("model", "seed", "device"):
            raw[dest] = value
    return raw
