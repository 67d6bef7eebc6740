import json

import numpy as np
import pytest
from reference import assert_matches, case_model, expectations

import jaxhier as jh


def test_a_ragged_batch_is_as_accurate_as_single_fits():
    rows = [
        row
        for row in expectations("posteriors")
        if "effects" in row["name"] or row["name"] in ("rates_rats_book", "rates_outlier", "rates_u_shaped")
    ]
    documents = jh.fit_many([case_model(row["name"], **row["priors"]) for row in rows]).to_dict()
    for document, row in zip(documents.values(), rows, strict=True):
        assert_matches(document, row["expected"])


def test_one_bad_data_set_does_not_stop_the_rest(schools):
    models = {"two": jh.NormalNormal([1, 2], 1), "schools": schools.model, "unread": jh.InputError("row 3 is bad")}
    batch = jh.fit_many(models)
    assert list(batch) == ["schools"]
    table = batch.summary()
    assert table["dataset"].tolist() == ["two", *["schools"] * 11, "unread"]
    assert "improper" in table["error"].iloc[0]
    np.testing.assert_allclose(table.iloc[1:12, 2:7], schools.summary(), rtol=1e-4)
    assert table["quantity"].iloc[1:12].tolist() == schools.summary().index.tolist()
    assert json.loads(json.dumps(batch.to_dict(), allow_nan=False))["unread"] == {"error": "row 3 is bad"}
    with pytest.raises(jh.ImproperPosteriorError):
        batch["two"]


def test_a_second_batch_compiles_nothing(traces):
    rng = np.random.default_rng(0)

    def fit_batch(count):
        models = [jh.NormalNormal(rng.normal(0, 2, size), 1) for size in [5, 6, 20, 21, *rng.integers(5, 30, count)]]
        return models, jh.fit_many(models).tables()

    fit_batch(200)
    traces.clear()
    models, tables = fit_batch(150)
    assert traces == []
    for index in 0, 77, 153:
        np.testing.assert_allclose(tables[index], jh.fit(models[index]).table(), atol=1e-4)


def test_what_is_not_a_model_is_named():
    with pytest.raises(jh.InputError, match="Data set 1 is a list"):
        jh.fit_many([jh.NormalNormal([1], 1), [1, 2]])
    with pytest.raises(jh.InputError, match="no method 'nope'"):
        jh.fit_many([jh.NormalNormal([1], 1)], "nope")
