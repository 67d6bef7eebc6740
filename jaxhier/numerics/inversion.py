"""Beta-binomial draws by inverting a table of the CDF."""

from typing import Any, NamedTuple


class BetaBinomialCounts(NamedTuple):
    n: Any
    a: Any
    b: Any
