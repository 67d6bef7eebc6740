"""From a table to a model: labels, missing values, categories and dates are read as they were meant."""

import datetime
import json

import arro3.core
import arro3.io
import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import jaxhier as jh

Y, SE = [-0.42, 0.15, -1.05, -0.27, -0.66, 0.08], [0.21, 0.33, 0.48, 0.12, 0.25, 0.19]
EFFECTS = pd.DataFrame({"y": Y, "se": SE})
DAILY = pd.DataFrame({"group": list("ABCABC"), "y": [3, 9, 4, 5, 11, 2], "n": [40, 50, 45, 38, 52, 41]})
DATES = pd.to_datetime(["2020-01-05", "2020-03-01", "2020-07-19", "2021-02-02", "2021-06-30", "2022-01-01"])


@pytest.fixture(params=["frame", "text"])
def read(request, tmp_path):
    """`read_model` of a DataFrame, or of the same as a file."""

    def read(frame, name="normal-normal", **options):
        frame.to_csv(tmp_path / "table.csv", index=False)
        return jh.read_model(name, frame if request.param == "frame" else tmp_path / "table.csv", **options)

    return read


def regression(**covariates):
    return jh.NormalRegression(Y, SE, covariates=covariates, tau_prior="half-normal:0.5")


@pytest.mark.parametrize(
    "text", ["NA", "NR", "n/a", "N.A.", "Not reported", "not_available", "#N/A", "#REF!", "NR*", "n.d.", "-", "?", ""]
)
def test_a_missing_level_is_no_category(read, text):
    design = ["open", "blind", "open", "blind", text, "open"]
    for term in "design", "factor(design)":
        with pytest.raises(jh.InputError, match=r"(row 5|line 6).*column 'design': the value is missing"):
            read(EFFECTS.assign(design=design), covariates=[term])
    for values in design, pd.Categorical(design):
        with pytest.raises(jh.InputError, match="row 5, column 'design': the value is missing"):
            regression(design=values)


@pytest.mark.parametrize("levels", [("None", "double"), ("+", "-"), ("low", "unclear"), ("AA", "Aa")])
def test_real_levels_stay(read, levels):
    assert read(EFFECTS.assign(arm=levels * 3), covariates=["arm"]).design.levels == {"arm": levels}


def test_a_level_in_two_spellings_is_a_question(read):
    table = EFFECTS.assign(design=["open", "blind", "Open", "blind", "open", "open"])
    with pytest.raises(jh.InputError, match=r"(row 3|line 4).*'Open' may be 'open'.*factor\(design\)"):
        read(table, covariates=["design"])
    assert len(read(table, covariates=["factor(design)"]).design.names) == 3


def test_a_blank_covariate_fails_only_its_own_data_set(read):
    table = pd.concat([EFFECTS.assign(set=key, arm=["x", "y"] * 2 + ["x", last]) for key, last in ("ay", ("b", ""))])
    models = read(table, covariates=["arm"], by="set")
    assert models["a"].design.names == ["intercept", "arm=y"]
    assert "missing" in str(models["b"])


@pytest.mark.parametrize(
    "columns",
    [
        {"group": list("aabcde")},
        {"study": [1, 1, 2, 3, 4, 5], "author": list("abcdef")},
        {"group": list("abcdef"), "Study ID": [1, 1, 2, 3, 4, 5]},
        {"author": list("aabcde"), "country": list("uvwxyz")},
        {"site": ["a", "", "", "b", "", "c"]},
    ],
    ids=str,
)
def test_rows_that_share_a_label_are_a_question(read, columns):
    with pytest.raises(jh.InputError, match=r"(row 2|line 3).*--sum.*--independent"):
        read(EFFECTS.assign(**columns))
    assert read(EFFECTS.assign(**columns), independent=True).y.tolist() == Y


def test_which_column_labels_the_rows(read):
    table = EFFECTS.assign(study=[11, 12, 13, 14, 15, 16], notes="checked")
    assert read(table).group_labels()[:2] == ["11", "12"]
    assert read(table.assign(study=1, id=range(6)), columns={"group": "id"}).group_labels()[:2] == ["0", "1"]
    for options in {"columns": {"group": "study"}}, {}:
        model = read(table.assign(group=[0, 1] * 3), covariates=["factor(group)"], **options)
        assert (model.design.names, model.group_labels()[0]) == (["intercept", "group=1"], "11")
    assert list(read(table.assign(group=[0, 1] * 3), columns={"group": "study"}, by="group")) == ["0", "1"]
    assert read(EFFECTS.assign(notes=["late", "", "", "late", "", ""])).labels is None
    assert len(jh.read_model("normal-normal", pd.concat([EFFECTS, EFFECTS + 1]))) == 12
    assert jh.NormalNormal(Y, SE, labels=["a"] * 6).group_labels() == ["a"] * 6


def test_sum_adds_the_parts_of_a_group(read):
    model = read(DAILY.assign(arm=list("xyxxyx")), "beta-binomial", sum=True, covariates=["arm", "log(n)"])
    assert (model.group_labels(), model.y.tolist(), model.n.tolist()) == (list("ABC"), [8, 20, 6], [78, 102, 86])
    np.testing.assert_allclose(model.arguments()["covariates"]["log(n)"], np.log([78, 102, 86]))
    assert "6 rows make 3 groups" in model.notes[0]
    log = read(pd.DataFrame({"group": list("AABAB"), "y": [1, 0, 0, 1, 0]}), "beta-binomial", sum=True)
    assert (log.y.tolist(), log.n.tolist()) == ([2, 0], [3, 2])
    assert read(DAILY, "gamma-poisson", columns={"exposure": "n"}, sum=True).exposure.tolist() == [78, 102, 86]
    arms = DAILY.rename(columns={"y": "events_t", "n": "n_t"}).assign(events_c=1, n_c=10)
    assert read(arms, measure="RD", sum=True).y[0] == pytest.approx(8 / 78 - 0.1)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (DAILY.assign(y=[3, 9, 4, -1, 11, 2]), {}, "(row 4|line 5).*negative"),
        (DAILY.assign(y=[3, 9, 4, 39, 11, 2]), {}, "(row 4|line 5).*above n"),
        (DAILY.drop(columns="n"), {}, "each row is one trial"),
        (DAILY.assign(group=["A", "", "C"] * 2), {}, "(row 2|line 3).*empty"),
        (DAILY.drop(columns="group"), {}, "needs a group column"),
        (DAILY.assign(dose=range(6)), {"covariates": ["dose"]}, "(row 4|line 5).*'3' differs from '0'"),
        (DAILY.assign(group=list("abcdef"), study=list("ppqqrr")), {}, "--column group=study --sum"),
        (DAILY, {"independent": True}, "cannot be used together"),
        (EFFECTS, {"name": "normal-normal"}, "not counts"),
    ],
)
def test_sum_hides_no_mistake(read, table, options, message):
    with pytest.raises(jh.InputError, match=message):
        read(table, **{"name": "beta-binomial"} | options, sum=True)


def test_merged_cells(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("A1:C1", "Visits")
        sheet.write_row("A2", ["group", "y", "n"])
        sheet.write_column("B3", [5, 4, 6, 7, 3])
        for cells, value in ("A3:A5", "North"), ("A6:A7", 12), ("C3:C7", 90):
            sheet.merge_range(cells, value)
    model = jh.read_model("normal-normal", path, sigma=1)
    assert (model.group_labels(), model.y.tolist()) == (["North", "12"], [5, 5])
    with pytest.raises(jh.InputError, match=r"row 4 \(North\), column 'n': the cell is merged"):
        jh.read_model("beta-binomial", path, sum=True)


@pytest.mark.parametrize("writer", ["arrow", "pandas"])
def test_parquet_categories_of_numbers_are_levels(writer, tmp_path):
    types, site = arro3.core.DataType, arro3.core.Array([1, 2, 3] * 2, arro3.core.DataType.int64())
    columns = {name: arro3.core.Array(values, types.float64()) for name, values in (("y", Y), ("se", SE))}
    columns["site"] = site.cast(types.dictionary(types.int8(), types.int64())) if writer == "arrow" else site
    noted = {"pandas": json.dumps({"columns": [{"field_name": "site", "pandas_type": "categorical"}]})}
    table = arro3.core.Table.from_pydict(columns, metadata=noted if writer == "pandas" else None)
    arro3.io.write_parquet(table, tmp_path / "table.parquet")
    model = jh.read_model("normal-normal", tmp_path / "table.parquet", covariates=["site"])
    assert model.design.names == ["intercept", "site=2", "site=3"]


def test_two_covariates_of_one_name_are_refused(read):
    with pytest.raises(jh.InputError, match="Two covariates are called 'x'"):
        jh.NormalRegression(Y, SE, covariates=EFFECTS.set_axis(["x", "x"], axis=1))
    with pytest.raises(jh.InputError, match="'dose' is given twice"):
        read(EFFECTS.assign(dose=[1, 2, 3] * 2), covariates=["dose", "factor(dose)"])
    with pytest.raises(jh.InputError, match="2 columns headed 'x'"):
        read(pd.concat([EFFECTS, EFFECTS.set_axis(["x", "x"], axis=1)], axis=1), covariates=["x"])


def test_a_date_means_the_same_in_every_dtype(read):
    days = (DATES - pd.Timestamp("1970-01-01")).days
    expected = jh.fit(regression(date=days)).predict({"date": 18628})
    zoned = DATES.tz_localize("UTC").tz_convert("Asia/Tokyo")
    forms = DATES, DATES.as_unit("s"), DATES.to_numpy("M8[D]"), list(DATES.date), pd.Series(zoned)
    models = [regression(date=form) for form in forms]
    models.append(read(EFFECTS.assign(date=DATES), covariates=["date"], tau_prior="half-normal:0.5"))
    for model in models:
        posterior = jh.fit(model.with_priors())
        for at in "2021-01-01", np.datetime64("2021-01-01", "ns"), datetime.date(2021, 1, 1), pd.Timestamp("2021"):
            np.testing.assert_allclose(posterior.predict({"date": at}), expected, rtol=1e-7)
    assert posterior.model.notes == ("date counts in days from 1970-01-01.",)
    with pytest.raises(jh.InputError, match="2021 is not a date"):
        posterior.predict({"date": 2021})
    with pytest.raises(jh.InputError, match="fitted to numbers"):
        jh.fit(regression(date=days)).predict({"date": DATES})
    with pytest.raises(jh.InputError, match="could be misread"):
        read(EFFECTS.assign(date=DATES.strftime("%d/%m/%Y")), covariates=["date"])


def test_a_duration_counts_in_days():
    hours = np.array([12, 48, 6], "m8[h]")
    for form in hours, hours.astype("m8[ns]"), pd.to_timedelta(hours), hours.tolist():
        assert jh.GammaPoisson([1, 2, 3], form).exposure.tolist() == [0.5, 2, 0.25]
        assert regression(wait=np.tile(form, 2)).design.centre[1] == pytest.approx(2.75 / 3)
    table = pd.DataFrame({"y": [1, 2, 3], "exposure": hours})
    assert jh.read_model("gamma-poisson", table).exposure.tolist() == [0.5, 2, 0.25]
    with pytest.raises(jh.InputError, match=r"row 1, column 'y'.*is a date or a duration"):
        jh.NormalNormal(hours, 1)
    with pytest.raises(jh.InputError, match="is a date or a duration"):
        jh.NormalNormal.from_observations(hours, list("aab"), 1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: regression(x=DATES.where(DATES[1] != DATES)),
        lambda: regression(x=[1.0, np.datetime64("NaT", "ns"), 2, 3, 4, 5]),
        lambda: regression(x=["a", pd.NaT, "b", "a", "b", "a"]),
        lambda: jh.GammaPoisson([1, 2], np.array([3, "NaT"], "m8[D]")),
        lambda: jh.NormalNormal([1.0, pd.NaT], 1),
        lambda: jh.read_model("normal-normal", EFFECTS.assign(x=DATES.where(DATES[1] != DATES)), covariates=["x"]),
    ],
)
def test_nat_is_missing(build):
    with pytest.raises(jh.InputError, match=r"row 2, .*the value is missing"):
        build()


def test_an_index_serves_as_a_column():
    assert jh.NormalNormal(pd.Index(Y), pd.Series(SE)).y.tolist() == Y
    assert regression(x=pd.RangeIndex(6), arm=pd.CategoricalIndex([1, 2] * 3)).design.names[1:] == ["x", "arm=2"]


def test_terminal_escapes_stay_text(read, schools):
    with pytest.raises(jh.InputError) as refusal:
        read(EFFECTS.assign(group=["\x1b[2Jx", *"bcdef"], se=0))
    assert r"(\x1b[2Jx)" in str(refusal.value)
    posterior = jh.fit(jh.NormalNormal(schools.model.y, schools.model.se, labels=["\x1b[2J"] * 8))
    assert "\x1b" not in repr(posterior) + repr(jh.loo(posterior))
