import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import plain
from scipy import stats

import jaxhier as jh
from jaxhier.analysis.ranking import differences, ranks


@pytest.fixture(scope="module")
def theta(schools):
    """Joint draws of the schools' effects, from NumPy alone."""
    y, se, rng = schools.model.y, schools.model.se, np.random.default_rng(1)
    reference = plain.normal(y, se)
    row = rng.choice(len(reference.tau), 200_000, p=reference.weight)
    mu, pull = rng.normal(reference.mean[row], reference.covariance[row, 0] ** 0.5), reference.shrinkage[row]
    return rng.normal(y + pull * (mu - y), se * np.sqrt(1 - pull))


def test_ranks_agree_within_their_stated_errors(schools, theta):
    result, expected = ranks(schools), stats.rankdata(theta, axis=1)
    table = result.summary(best="lowest", level=0.5)
    for name, values in ("mean_rank", expected), ("p_highest", expected == 8), ("p_lowest", expected == 1):
        assert np.all(np.abs(table[name] - values.mean(axis=0)) < 5 * table[f"{name}_error"])
    assert table["p_best"].equals(table["p_lowest"]) and table["p_worst"].equals(table["p_highest"])
    assert table.loc["A", ["lower", "upper"]].tolist() == np.quantile(expected[:, 0], [0.25, 0.75]).tolist()
    assert "p_best" not in result.summary()
    assert_allclose(result.distribution(), (expected[..., None] == np.arange(1, 9)).mean(axis=0), atol=0.007)


def test_draws_that_round_to_one_value_favour_no_position():
    pooled = jh.NormalNormal(np.full(8, 1e6), 1e-3, tau_prior="log-normal:-40,0.25")
    assert_allclose(ranks(jh.fit(pooled), 20_000).distribution(), 1 / 8, atol=0.012)


def test_seeds(schools):
    first, again, other = (ranks(schools, 500, seed).draws for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_many_groups_cost_no_square():
    rng = np.random.default_rng(0)
    posterior = jh.fit(jh.NormalNormal(rng.normal(0, 2, 20_000), 0.1))
    result = ranks(posterior, 100)
    assert np.corrcoef(result.summary()["mean_rank"], stats.rankdata(posterior.model.y))[0, 1] > 0.999
    with pytest.raises(jh.InputError, match="past the limit"):
        result.distribution()
    with pytest.raises(jh.InputError, match="Name the pairs"):
        differences(posterior)
    assert len(differences(posterior, [(1, 20_000)], draws=100)) == 1


def test_differences(schools, theta):
    every, named = differences(schools), differences(schools, [("G", "C"), ("A", "A")])
    a, b = np.triu_indices(8, 1)
    gap = theta[:, a] - theta[:, b]
    assert every[["a", "b"]].sum(axis=1).tolist()[:2] == ["AB", "AC"]
    assert np.all(np.abs(every["p_greater"] - (gap > 0).mean(axis=0)) < 5 * every["p_greater_error"])
    assert_allclose(every[["mean", "sd"]].T, [gap.mean(axis=0), gap.std(axis=0)], atol=0.15)
    assert_allclose(named.loc[0, "q97.5"], np.quantile(theta[:, 6] - theta[:, 2], 0.975), atol=0.5)
    assert named.loc[1, ["sd", "p_greater"]].tolist() == [0, 0.5]


def test_differences_of_rates_are_on_their_own_scale(rats):
    means, labels = rats.summary()["mean"], rats.model.group_labels()
    table = differences(rats, [(labels[-1], labels[0])])
    assert_allclose(table["mean"], means.iloc[-1] - means.iloc[-71], atol=0.0015)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: differences(p, [("A", "Z")]), "no groups have the label 'Z'"),
        (lambda p: differences(p, ("A", "B")), "pairs"),
        (lambda p: differences(p, []), "pairs"),
        (lambda p: differences(jh.fit(p.model.take([0, 0, 1, 2])), [("A", "B")]), "2 groups have the label"),
        (lambda p: ranks(p, 0), "draws"),
        (lambda p: ranks(p, seed=-1), "seed"),
        (lambda p: ranks(p, 10).summary(best="top"), "best"),
        (lambda p: ranks(p, 10).summary(level=95), "level"),
    ],
)
def test_bad_input(schools, call, message):
    with pytest.raises(jh.InputError, match=message):
        call(schools)
