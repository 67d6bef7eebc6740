import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import case_model, examples, plain
from scipy import stats

import jaxhier as jh
from jaxhier.analysis.prediction import new_outcome

QUANTILES = ["q2.5", "q50", "q97.5"]


def assert_matches_counts(row, pmf, threshold):
    counts = np.arange(len(pmf))
    assert_allclose(row[["mean", "sd"]], [counts @ pmf, np.sqrt(counts**2 @ pmf - (counts @ pmf) ** 2)], 2e-3)
    assert row[QUANTILES].tolist() == np.searchsorted(pmf.cumsum(), [0.025, 0.5, 0.975]).tolist()
    assert_allclose(row["p_above"], 1 - pmf[: threshold + 1].sum(), atol=1e-5)
    assert row["mc_error"] == 0


def test_a_new_estimate():
    posterior, reference = examples.bcg()
    row = new_outcome(posterior, 0.2, threshold=0).loc[0.2]
    each = stats.norm(reference.mean[:, 0], np.sqrt(reference.covariance[:, 0, 0] + reference.tau**2 + 0.04))
    assert_allclose([each.cdf(q) @ reference.weight for q in row[QUANTILES]], [0.025, 0.5, 0.975], atol=1e-6)
    assert_allclose(row["p_above"], each.sf(0) @ reference.weight, atol=1e-6)
    assert_allclose(row["sd"] ** 2, posterior.summary().loc["new_group", "sd"] ** 2 + 0.04)


def test_a_new_count(rats):
    reference = plain.rats(rats.model)
    pmf = np.tensordot(
        stats.betabinom.pmf(np.arange(21)[:, None, None], 20, reference.a, reference.b), reference.weight
    )
    assert_matches_counts(new_outcome(rats, 20, threshold=4.5).loc[20], pmf, 4)
    assert [new_outcome(rats, 20, threshold=t)["p_above"].item() for t in (-0.5, 20)] == [1, 0]


def test_new_events():
    posterior, reference = examples.pumps()
    used = reference.weight > 1e-12
    chance = reference.rate[used] / (reference.rate[used] + 2)
    pmf = stats.nbinom.pmf(np.arange(300)[:, None], reference.shape[used], chance) @ reference.weight[used]
    assert_matches_counts(new_outcome(posterior, 2, threshold=3).loc[2], pmf, 3)


def test_a_huge_group_shows_its_rate(rats):
    row = new_outcome(rats, 10**9, threshold=0.2e9).iloc[0]
    assert_allclose(row.iloc[:5] / 1e9, rats.summary().loc["new_group"], atol=0.002)
    assert abs(row["p_above"] - rats.exceedance(0.2)["new_group"]) < 4 * row["mc_error"] < 0.004


def test_missing_moments():
    table = new_outcome(jh.fit(case_model("effects_j3")), [1, 2])
    assert table[["mean", "sd"]].isna().all(axis=None) and table[QUANTILES].notna().all(axis=None)


@pytest.mark.parametrize("options", [{"size": 0}, {"size": 2.5}, {"size": "many"}, {"threshold": np.nan}, {"draws": 0}])
def test_bad_input(rats, options):
    with pytest.raises(jh.InputError, match=next(iter(options))):
        new_outcome(rats, **{"size": 10} | options)
