from math import atanh, gamma, log, sqrt

import numpy as np
import pandas as pd
import pytest

from jaxhier.data.effects import MEASURES, effect_sizes, group_means
from jaxhier.data.tables import read_table
from jaxhier.errors import InputError

COUNTS, MEANS = (4, 20, 10, 25), (12, 3, 5, 8, 4, 7)
G = gamma(5) / (sqrt(5) * gamma(4.5)) * 4 / sqrt((4 * 9 + 6 * 16) / 10)


def effects(measure, *rows):
    return effect_sizes(read_table(pd.DataFrame(rows, columns=MEASURES[measure].columns)), measure.lower())


@pytest.mark.parametrize(
    ("measure", "row", "y", "variance"),
    [
        ("OR", COUNTS, log(4 * 15 / (16 * 10)), 1 / 4 + 1 / 16 + 1 / 10 + 1 / 15),
        ("RR", COUNTS, log(0.5), 1 / 4 - 1 / 20 + 1 / 10 - 1 / 25),
        ("RD", COUNTS, -0.2, 0.16 / 20 + 0.24 / 25),
        ("MD", MEANS, 4, 9 / 5 + 16 / 7),
        ("SMD", MEANS, G, 1 / 5 + 1 / 7 + G**2 / 24),
        ("ROM", MEANS, log(1.5), 9 / (5 * 144) + 16 / (7 * 64)),
        ("ZCOR", (0.6, 28), atanh(0.6), 0.04),
    ],
)
def test_measures(measure, row, y, variance):
    result = effects(measure, row)
    assert (result.measure, result.corrected.tolist()) == (measure, [False])
    assert (result.y[0], result.variance[0]) == pytest.approx((y, variance), rel=1e-13)


def test_only_tables_with_a_zero_cell_are_corrected():
    result = effects("OR", (0, 10, 3, 10), COUNTS, (2, 10, 10, 10), (0, 10, 0, 10))
    assert result.corrected.tolist() == [True, False, True, True]
    assert result.y == pytest.approx(np.log([0.5 * 7.5 / (10.5 * 3.5), 0.375, 2.5 * 0.5 / (8.5 * 10.5), 1]))
    assert result.variance[3] == pytest.approx(4 + 2 / 10.5)


def test_natural_scales():
    for measure, row, value in ("RR", COUNTS, 0.5), ("ROM", MEANS, 1.5), ("ZCOR", (0.6, 28), 0.6):
        assert MEASURES[measure].natural[1](effects(measure, row).y) == pytest.approx([value])
    assert MEASURES["SMD"].natural is None


@pytest.mark.parametrize(
    ("measure", "good", "column", "bad"),
    [
        ("OR", COUNTS, "events_t", 21),
        ("RR", COUNTS, "events_c", 0.4),
        ("RR", COUNTS, "events_c", -1),
        ("RD", COUNTS, "n_c", 0),
        ("MD", MEANS, "sd_c", 0),
        ("SMD", MEANS, "n_t", 1),
        ("ROM", MEANS, "mean_t", 0),
        ("ZCOR", (0.6, 28), "r", -1),
        ("ZCOR", (0.6, 28), "n", 3),
    ],
)
def test_bad_cells_are_named(measure, good, column, bad):
    row = [bad if name == column else cell for name, cell in zip(MEASURES[measure].columns, good, strict=True)]
    with pytest.raises(InputError, match=f"DataFrame, row 2, column '{column}': must be .*, but is {bad}"):
        effects(measure, good, row)


def test_unknown_measure():
    with pytest.raises(InputError, match="measures are: OR, RR"):
        effect_sizes(read_table("bcg"), "HR")


def test_group_means():
    labels, means, se = group_means([1, 10, 3], ["b", "a", "b"], 2)
    assert (labels, means.tolist()) == (["b", "a"], [2, 10])
    assert se == pytest.approx([sqrt(2), 2])
    _, means, se = group_means([1, 10, 6], [7, 3, 7], [1, 5, 2])
    assert means == pytest.approx([2, 10])
    assert se == pytest.approx([sqrt(0.8), 5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], ["a"], 1), "one entry for each observation"),
        (([1, 2], ["a", "b"], 0), "sigma must be positive"),
        (([1, 2], ["a", "b"], [1, -1]), "row 2, column 'sigma'"),
        (([1, np.nan], ["a", "b"], 1), "row 2, column 'y'"),
        (([1, 2], ["a", None], 1), "row 2, column 'group'"),
    ],
)
def test_bad_observations(arguments, message):
    with pytest.raises(InputError, match=message):
        group_means(*arguments)
