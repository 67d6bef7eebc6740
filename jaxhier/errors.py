"""The errors that a user is expected to read and act on."""


class InputError(ValueError):
    """Something that the user must change. The command line prints it and exits with status 2."""


class RowError(InputError):
    """A bad value at position `index` (from 0) of a column. A table restates it with the file's own row."""

    def __init__(self, index: int, column: str, problem: str) -> None:
        super().__init__(index, column, problem)
        self.index, self.column, self.problem = index, column, problem

    def __str__(self) -> str:
        return f"row {self.index + 1}, column {self.column!r}: {self.problem}"


class ImproperPosteriorError(InputError):
    """The posterior cannot be normalised under these priors."""


class ConvergenceError(InputError):
    """A quadrature did not reach its tolerance, so its answer is withheld."""
