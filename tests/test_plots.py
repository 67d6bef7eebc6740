import io

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import jaxhier as jh
from jaxhier.analysis.calibration import Calibration
from jaxhier.report import plots

LABELS = ["<b>x</b>", "$5 & $6", r"$\nonsense$", "_first", "=1+1", "東京\U0010fffd\x1b", "long " * 40 + "end"]
Y, SE = np.array([28.0, 8, -3, 7, -1, 1, 18]), np.array([15.0, 10, 16, 11, 9, 11, 10])


def draw(plot, *arguments, **options):
    ax = Figure().add_subplot()
    assert plot(*arguments, ax=ax, **options) is ax
    ax.figure.savefig(io.BytesIO(), format="png", dpi=40)
    return ax


def texts(ax):
    return [text.get_text() for text in ax.findobj(Text)]


def points(collection):
    return np.asarray(collection.get_offsets())


def segments(collection):
    return np.array(collection.get_segments())


@pytest.fixture(scope="module")
def awkward():
    return jh.fit(jh.NormalNormal(Y, SE, labels=LABELS))


@pytest.fixture(scope="module")
def rats_check(rats):
    return jh.check(rats, 2000)


def test_a_forest_shows_each_interval_in_order(schools):
    ax = draw(plots.forest, schools, level=0.5)
    table = schools.summary([0.25, 0.5, 0.75]).to_numpy()
    np.testing.assert_allclose(segments(ax.collections[0])[..., 0], table[3:, [2, 4]], atol=1e-2)
    np.testing.assert_allclose(segments(ax.collections[2])[..., 0], table[[0, 2]][:, [2, 4]], atol=1e-2)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == [*schools.model.group_labels(), "Population mean", "New group"]
    assert ax.yaxis_inverted() and "50% central" in ax.get_title()


def test_ratios_are_drawn_on_their_own_scale():
    posterior = jh.fit(jh.NormalNormal(Y / 10, SE / 10))
    ax = draw(plots.forest, posterior, measure="OR")
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "odds ratio")
    np.testing.assert_allclose(points(ax.collections[1])[:, 0], np.exp(posterior.table()[3:, 3]))
    assert "1" in texts(ax)


def test_shrinkage_sets_equal_raw_rates_apart(rats):
    x, y = points(draw(plots.shrinkage, rats).collections[1]).T
    order = np.argsort(raw := rats.model.y / rats.model.n, kind="stable")
    np.testing.assert_allclose(x, raw[order], atol=0.006)
    np.testing.assert_allclose(y, rats.table()[5:, 3][order])
    assert len(set(x)) == 71


def test_a_funnel_is_196_standard_errors_wide(schools):
    ax = draw(plots.funnel, schools)
    x, se = ax.collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.abs(x - schools.table()[0, 3]), 1.959964 * se, rtol=1e-6)
    assert ax.yaxis_inverted()


@pytest.mark.parametrize("name, ylabel", [("rats", "log_concentration"), ("polls", "tau")])
def test_contours_follow_the_density_on_the_plotted_scale(request, name, ylabel, x64):
    posterior = request.getfixturevalue(name)
    ax = draw(plots.contours, posterior, draws=50)
    contours, dots = ax.collections

    def density(x, y):
        spread, log_jacobian = (jax.numpy.log(y),) * 2 if ylabel == "tau" else (y, 0)
        return jh.log_posterior(posterior.model, (x, spread)) - log_jacobian

    low, high = (contours.get_paths()[level].vertices[:12].T for level in (0, 4))
    values = np.asarray(jax.vmap(density)(*np.hstack([low, high]))).reshape(2, -1)
    np.testing.assert_allclose(values[1] - values[0], np.log(0.45 / 0.05), atol=0.06)
    assert ax.get_ylabel() == ylabel and len(points(dots)) == 50


def test_contours_keep_to_a_window(polls):
    ax = draw(plots.contours, jh.fit(polls.model, window=[(0, 8), (-3, 2)], resolution=64))
    np.testing.assert_allclose([ax.get_xlim(), ax.get_ylim()], [(0, 8), (-3, 2)], atol=1e-6)


def test_the_spread_has_a_density_and_pools_completely_at_zero(schools):
    tau, density = draw(plots.spread_density, schools).lines[0].get_data()
    assert np.trapezoid(density, tau) == pytest.approx(1, abs=0.01)
    curves = segments(draw(plots.conditional_means, schools).collections[0])
    pooled = np.average(schools.model.y, weights=schools.model.se**-2)
    np.testing.assert_allclose(curves[:, 0, 1], [pooled] * 8, atol=1e-3)


def test_a_count_statistic_has_one_bar_for_each_value(rats_check):
    ax = draw(plots.statistic, rats_check, "zeros")
    shares, edges, _ = ax.patches[0].get_data()
    assert ax.lines[0].get_xdata()[0] == 14 and set(np.diff(edges)) == {1}
    assert shares[edges[:-1] == 13.5] == pytest.approx(np.mean(rats_check.values("zeros")[1] == 14))


def test_a_discrepancy_is_drawn_as_a_difference(schools):
    ax = draw(plots.statistic, jh.check(schools, 200, statistics="chi_square"), "chi_square")
    assert ax.lines[0].get_xdata()[0] == 0 and "observed" in ax.get_xlabel()


def test_groups_among_their_replicates(rats, rats_check):
    assert len(draw(plots.replicates, rats_check, count=8).collections[0].get_paths()) == 9
    assert draw(plots.pit, rats_check).patches[-1].get_data().values.sum() == 71
    ax = draw(plots.predictive_intervals, rats_check, level=0.1)
    table = rats_check.groups(0.1)
    assert len(points(ax.collections[2])) == (~table.observed.between(table.lower, table.upper)).sum() > 0


def test_influence_names_the_strongest_group(awkward):
    scores = jh.loo(awkward)
    strongest = np.hypot(scores.influence_mean, scores.influence_spread).argmax()
    assert [text.get_text() for text in draw(plots.influence, scores, named=1).texts] == [LABELS[strongest]]


def test_rank_probabilities_start_from_the_best(awkward):
    ranks = jh.ranks(awkward, 2000)
    for best in "highest", "lowest":
        chances = draw(plots.rank_probabilities, ranks, best=best).images[0].get_array()
        table = ranks.summary(best).sort_values("mean_rank", ascending=best == "lowest")
        np.testing.assert_allclose(chances[:, 0], table.p_best)


def test_sensitivity_marks_a_prior_without_a_posterior():
    result = jh.sensitivity(jh.NormalNormal(Y[:2], SE[:2]), {"$5 & $6": "half-normal:5", "_flat": "flat"})
    ax = draw(plots.sensitivity, result, quantity="tau")
    assert {"$5 & $6", "_flat", "no posterior"} <= set(texts(ax))


def test_a_bubble_plot_has_the_predicted_line():
    covariates = {"$x$": np.arange(7.0), "kind": list("ababab_")}
    posterior = jh.fit(jh.NormalRegression(Y, SE, covariates=covariates, tau_prior="half-normal:5"))
    ax = draw(plots.bubble, posterior)
    x, line = ax.lines[0].get_data()
    np.testing.assert_allclose(line, posterior.predict({"$x$": x, "kind": "a"}, mean=True).q50, atol=1e-2)
    assert ax.get_xlabel() == "$x$" and len(points(ax.collections[-1])) == 7
    assert {"_", "a", "b"} <= set(texts(draw(plots.bubble, posterior, covariate="kind")))


def test_divergences_are_marked(schools):
    chains = jh.fit(schools.model, "hmc", draws=100)
    diverging = np.zeros((4, 100), bool)
    diverging[2, 7] = True
    chains.statistics = {**chains.statistics, "diverging": diverging}
    curves, marks = draw(plots.trace, chains, name="mu").collections
    np.testing.assert_array_equal(segments(curves)[..., 1], chains.points.location)
    assert segments(marks)[0, 0, 0] == 8
    sound, diverged = draw(plots.pair, chains).collections
    assert len(points(sound)) == 399
    np.testing.assert_array_equal(points(diverged), [[chains.points.location[2, 7], chains.points.spread[2, 7]]])


def test_a_miscalibrated_curve_leaves_the_band():

    even = (np.arange(500) + 0.5) / 500
    ax = draw(
        plots.calibration,
        Calibration(pd.DataFrame({"_even": even, "$a$": stats.beta.ppf(even, 2, 2)}), {}, []),
    )
    reach = np.abs(ax.collections[0].get_paths()[0].vertices[:, 1]).max()
    assert np.abs(ax.lines[0].get_ydata()).max() < reach < np.abs(ax.lines[1].get_ydata()).max()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_even", "$a$"]


@pytest.mark.parametrize("plot", [plots.forest, plots.conditional_means])
def test_labels_stay_text(awkward, plot):
    before = dict(matplotlib.rcParams.copy())
    ax = draw(plot, awkward)
    labels = [text for text in ax.findobj(Text) if text.get_text() in LABELS[:5]]
    assert {text.get_text() for text in labels} == set(LABELS[:5])
    assert not any(text.get_parse_math() for text in labels)
    assert any(len(text) <= 30 and "…" in text and text.endswith("end") for text in texts(ax))
    assert dict(matplotlib.rcParams.copy()) == before


def test_many_groups_make_small_files():
    rng = np.random.default_rng(0)
    n = rng.integers(5, 12, 30_000)
    posterior = jh.fit(jh.BetaBinomial(rng.binomial(n, rng.beta(3, 9, len(n))), n))
    for plot in plots.forest, plots.shrinkage, plots.funnel, plots.conditional_means:
        ax, file = draw(plot, posterior), io.BytesIO()
        ax.figure.savefig(file, format="svg")
        assert file.tell() < 400_000 and len(ax.get_children()) < 30


@pytest.mark.parametrize(
    "plot, options, message",
    [
        (plots.trace, {}, "hmc"),
        (plots.pit, {}, "result of check"),
        (plots.bubble, {}, "covariates"),
        (plots.forest, {"measure": "XX"}, "no measure"),
        (plots.funnel, {"level": 95}, "level"),
    ],
)
def test_the_wrong_input_is_named(schools, plot, options, message):
    with pytest.raises(jh.InputError, match=message):
        plot(schools, **options)


def test_without_axes_a_plot_makes_its_own(schools):
    from matplotlib import pyplot

    figure = plots.forest(schools).figure
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)


def test_a_date_axis_is_marked_at_its_years():
    dates = np.array(["2020-01-05", "2020-03-14", "2021-07-19", "2022-06-30", "2025-01-30"], "M8[D]")
    model = jh.NormalRegression([1, 4, 2, 8, 3], 2, covariates={"date": dates}, tau_prior="half-normal:2")
    ax = jh.plots.bubble(jh.fit(model))
    ax.figure.draw_without_rendering()
    ticks = {tick.get_text(): tick.get_position()[0] for tick in ax.get_xticklabels()}
    assert ticks["2022"] == np.datetime64("2022-01-01").astype(int)
