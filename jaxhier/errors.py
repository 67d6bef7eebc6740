"""The errors that a user is expected to read and act on."""

from collections.abc import Collection
from typing import Any

from jaxhier.escapes import harmless


class InputError(ValueError):
    """Something that the user must change. The command line prints it and exits with status 2."""

    def __str__(self) -> str:
        return harmless(super().__str__())  # messages quote labels and headers


class RowError(InputError):
    """A bad value at position `index` (from 0) of a column. A table restates it with the file's own row."""

    def __init__(self, index: int, column: str, problem: str) -> None:
        super().__init__(index, column, problem)
        self.index, self.column, self.problem = index, column, problem

    def __str__(self) -> str:
        return harmless(f"row {self.index + 1}, column {self.column!r}: {self.problem}")


class ImproperPosteriorError(InputError):
    """The posterior cannot be normalised under these priors."""


class ConvergenceError(InputError):
    """A quadrature did not reach its tolerance, so its answer is withheld."""


def require_known(kind: str, name: Any, known: Collection[str], kinds: str = "") -> None:
    """`kinds` is the plural of `kind`, where that takes more than an s."""
    if name not in known:
        raise InputError(f"There is no {kind} {name!r}. The {kinds or kind + 's'} are: {', '.join(known)}.")


def require_rows(holds: Any, column: str, values: Any, problem: Any) -> None:
    """Raise for the first row where `holds` is false. `problem` is a template for the value, or takes the row."""
    if holds.size and not holds.item(index := int(holds.argmin())):
        text = problem(index) if callable(problem) else problem.format(f"{values.item(index):.15g}")
        raise RowError(index, column, text)
