"""The manual's Python runs, its links lead somewhere, and each layer imports only those before it."""

import ast
import re
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pytest

import jaxhier as jh

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = ["data", "numerics", "models", "inference", "analysis", "report", "app"]


def run_page(page):
    names = {"__name__": page.stem}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(compile(block, str(page), "exec"), names)
    return names


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text("utf-8") and page.stem != "extending"],
    ids=lambda page: page.stem,
)
def test_examples_run(page, sandbox):
    assert "jh" in run_page(page)


def test_a_users_own_model_works_everywhere(sandbox):
    names = run_page(ROOT / "docs" / "extending.md")
    model, posterior = names["model"], names["posterior"]
    assert posterior.summary().loc["theta[1]", "mean"] == pytest.approx(10 / 12.1, abs=0.15)
    assert jh.calibrate(model, 200).passed
    np.testing.assert_allclose(jh.fit_many([model, model.take(slice(4))])[0].table(), posterior.table(), rtol=1e-3)
    assert jh.fit(model, "hmc").diagnostics["converged"]
    assert jh.write_report(posterior, "page.html", figures=False).loo.elpd < 0

    # Given the hyperparameters θ_j is Gamma(a + n_j, b + y_j), and a new group waits Gamma(10, θ).
    draws, rng = posterior.sample(200_000), np.random.default_rng(0)
    rate = (draws["cv"] ** -2 / draws["mean"])[:, None]
    np.testing.assert_allclose(jh.shrinkage(posterior)["shrinkage"], np.mean(rate / (rate + model.y), 0), atol=0.003)
    typical = (model.y.sum() - model.y @ model.y / model.y.sum()) / 5
    assert jh.heterogeneity(posterior).loc["I2", "mean"] == pytest.approx(
        np.mean(typical / (typical + rate)), abs=0.003
    )
    assert jh.new_outcome(posterior, 10)["sd"].isna().all()  # a cv above 0.71 gives waits no variance
    narrow = jh.fit(model.with_priors(cv_prior="uniform:0,0.35"))
    waits = rng.gamma(10, 1 / narrow.sample(200_000)["new_group"])
    found = jh.new_outcome(narrow, 10).loc[10, ["mean", "sd", "q50"]]
    np.testing.assert_allclose(found, [waits.mean(), waits.std(), np.median(waits)], rtol=0.02)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_imports_point_one_way():
    for rank, layer in enumerate(LAYERS):
        for path in (ROOT / "jaxhier" / layer).rglob("*.py"):
            modules = [
                node.module for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)
            ]
            used = {module.split(".")[1] for module in modules if module.startswith("jaxhier.")}
            assert not used & set(LAYERS[rank + 1 :]), path


def test_every_public_name_loads():
    assert all(getattr(jh, name) is not None for name in jh.__all__)
