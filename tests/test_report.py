import base64
import csv
import json
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

import jaxhier as jh
from jaxhier.analysis.calibration import Calibration
from jaxhier.report.files import write_batch_files, write_calibration, write_files
from jaxhier.report.findings import Questions, gather
from jaxhier.report.formats import write_csv
from jaxhier.report.page import write_report
from jaxhier.report.summary import describe
from jaxhier.report.tables import format_table
from jaxhier.report.terminal import describe_findings

LABELS = [
    "<b>x</b>",
    "$5 & $6",
    "=1+1",
    "_first",
    "</td><script>document.title='ran'</script>",
    "é\x1b[2J",
    "G",
]
Y, SE = np.array([2.8, 0.8, -0.3, 0.7, -0.1, 0.1, 1.8]), np.array([1.5, 1.0, 1.6, 1.1, 0.9, 1.1, 1.0])
BARE = {"replicates": 0, "loo": False, "figures": False}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture(scope="module")
def findings():
    model = jh.NormalNormal(Y, SE, labels=LABELS, mu_prior="normal:0,4", tau_prior="half-normal:1")
    questions = Questions(
        title="<i>Trials</i>",
        measure="OR",
        thresholds=(2, "mean"),
        replicates=500,
        compare=True,
        best="lowest",
        differences=(("=1+1", "G"),),
        new_size=0.5,
        mixture=1,
        sensitivity=("half-normal:0.5", "half-normal:2"),
    )
    chains = jh.fit(model, "hmc", draws=20)
    provenance = {"seed": 0, "config": 'title = "<u>"\nseed = 0'}
    return gather(jh.fit(model), questions, chains=chains, notes=["A <note>."], provenance=provenance)


@pytest.fixture(scope="module")
def folder(findings, tmp_path_factory):
    write_files(findings, folder := tmp_path_factory.mktemp("results"))
    return folder


def test_the_document_extends_the_posteriors(findings, folder):
    document = json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)
    assert document == findings.to_dict()
    for key in "hyper", "new_group", "groups", "log_evidence":
        assert document[key] == findings.posterior.to_dict()[key]
    assert set(document["checks"]) == {"same", "new"} and len(document["loo"]["groups"]) == 7
    assert document["ranks"][2]["group"] == "=1+1" and document["mixture"]["family"] == "normal"


def test_thresholds_are_on_the_scale_shown(findings):
    two, mean = findings.to_dict()["thresholds"]
    assert two["groups"] == findings.posterior.exceedance(np.log(2)).tolist()[1:]
    assert mean["threshold"] == pytest.approx(np.exp(Y.mean()))


def test_a_run_that_has_not_converged_says_so_first(findings, folder):
    assert "NOT CONVERGED" in findings.warnings[0] and not findings.to_dict()["converged"]
    text, page = describe_findings(findings), (folder / "report.html").read_text("utf-8")
    assert text.startswith("WARNING: HMC HAS NOT CONVERGED") and "\x1b" not in text
    assert page.index("has not converged") < page.index("Findings")


def test_every_table_and_figure_is_in_the_folder_and_the_page(findings, folder):
    page = (folder / "report.html").read_text("utf-8")
    assert {path.stem for path in (folder / "tables").iterdir()} == set(findings.tables)
    assert set(re.findall(r'id="table-(\w+)"', page)) == set(findings.tables)
    embedded = {base64.b64decode(data) for data in re.findall(r'svg\+xml;base64,([^"]+)"', page)}
    assert embedded == {path.read_bytes() for path in (folder / "figures").iterdir()} and len(embedded) == 11
    assert all(ElementTree.fromstring(svg).tag.endswith("svg") for svg in embedded)
    assert set(LABELS[:4]) <= set(ElementTree.parse(folder / "figures" / "forest.svg").getroot().itertext())
    assert all(target.startswith(("#", "data:")) for target in re.findall(r'(?:src|href)="(.{5})', page))
    assert read_csv(folder / "tables" / "ranks.csv")[3][0] == "'=1+1"


def test_the_page_in_a_browser(folder, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    # The page may run no script, so one around it reports what the browser made of it.
    shutil.copy(folder / "report.html", tmp_path)
    (tmp_path / "probe.html").write_text("""<meta charset="utf-8"><pre></pre>
        <iframe src="report.html" width="1000" onload="
        const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
        document.querySelector('pre').textContent = JSON.stringify({
            title: page.title,
            injected: all('script, b, i, u, note').length,
            images: all('img').map(image => image.naturalWidth > 0),
            cells: all('#table-shrinkage td:first-child').map(cell => cell.textContent),
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        })"></iframe>""")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, timeout=120)
    seen = json.loads(unescape(re.search("<pre>(.*?)</pre>", done.stdout.decode(), re.S)[1]))
    cells = [label.replace("\x1b", r"\x1b") for label in LABELS]
    assert seen == {
        "title": "<i>Trials</i>",
        "injected": 0,
        "images": [True] * 11,
        "cells": cells,
        "overflow": 0,
    }


def test_a_report_ignores_the_users_style_and_replaces_nothing_unasked(polls, tmp_path):
    path, questions = tmp_path / "polls.html", {"replicates": 0, "loo": False, "interval": "shortest"}
    write_report(polls, path, **questions)
    page = path.read_text("utf-8")
    assert re.search(r"tau: [\d.]+ \(95% shortest: 0 to 2.69\)", page)
    with pytest.raises(jh.InputError, match="overwrite"):
        write_report(polls, path, **questions)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "red"}):
        write_report(polls, path, overwrite=True, **questions)
        assert matplotlib.rcParams["text.usetex"] and matplotlib.rcParams["svg.fonttype"] == "path"
    assert path.read_text("utf-8") == page


def test_the_rats_in_words(rats):
    text = " ".join(describe_findings(gather(rats, Questions(thresholds="mean", **BARE))).split())
    assert "exceeds 0.1381151, the mean of the raw estimates, is 0.456" in text
    assert "concentration none none 8.30 15.5 32.1" in text and "The first 30 of 76 rows" in text


def test_a_model_without_a_grid_has_a_report(tmp_path):
    model = jh.BetaRegression([1, 4, 3, 9, 0, 12, 8], [20, 20, 20, 20, 0, 20, 20], covariates={"x": np.arange(7.0)})
    asked = {"predictions": {"x": [0, 9]}, "contrasts": {"two": {"x": 2}}, "replicates": 0, "loo": False}
    found = write_report(jh.fit(model, "laplace"), tmp_path / "report.html", **asked)
    document = found.to_dict()
    assert [row["x"] for row in document["predictions"]] == [0, 9, 0, 9]
    assert document["contrasts"][0]["mean"] == pytest.approx(2 * document["coefficients"]["x"]["mean"])
    assert "figure-bubble" in (tmp_path / "report.html").read_text("utf-8")


def test_a_batch_and_a_calibration_are_written(polls, tmp_path):
    batch = jh.fit_many({"polls": polls.model, "<two>": polls.model.take(slice(2))})
    write_batch_files(batch.to_dict(), {"summary": batch.summary()}, Questions(), {}, tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text()) == batch.to_dict()
    assert "&lt;two&gt;: The posterior is improper" in (tmp_path / "report.html").read_text("utf-8")
    write_calibration(Calibration(pd.DataFrame({"mu": np.linspace(0.01, 0.99, 50)}), {}, []), tmp_path)
    assert read_csv(tmp_path / "tables" / "calibration.csv")[1][-1] == "True"
    assert b"50 simulations" in (tmp_path / "figures" / "calibration.svg").read_bytes()


def test_each_module_imports_only_what_it_needs():
    script = """if True:
        import sys
        import jaxhier.report.questions
        assert not {"jax", "pandas"} & set(sys.modules)
        import jaxhier.report.summary
        assert not {"matplotlib", "jinja2", "jaxhier.analysis.checks"} & set(sys.modules)
        import jaxhier.report.files
        assert "matplotlib" not in sys.modules
        from jaxhier.report import figures
        figures._svg(figures._panels(1)[0])
        assert "matplotlib.pyplot" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"levl": 0.9}, "'levl' is not a question"),
        ({"level": 95}, "level"),
        ({"quantiles": [0.5, 0.5]}, "quantiles"),
        ({"thresholds": ["median"]}, "thresholds"),
        ({"thresholds": 0, "measure": "RR"}, "risk ratio"),
        ({"best": "high"}, "best"),
        ({"statistics": ["avg"]}, "avg"),
        ({"new_threshold": 3}, "new_size"),
        ({"contrasts": {"a": {"x": 1}}}, "covariates"),
    ],
)
def test_a_bad_question_is_named_and_nothing_is_written(polls, tmp_path, options, message):
    with pytest.raises(jh.InputError, match=message):
        write_report(polls, tmp_path / "report.html", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("offset, unit", [(0, 1), (0, 1e-9), (0, 1e12), (1e9, 1), (-5, 1e-6)])
def test_digits_resolve_the_uncertainty_in_any_units(offset, unit):
    row = {
        "mean": offset + 3.14159 * unit,
        "sd": 1.2345 * unit,
        "q2.5": offset + 0.7 * unit,
        "q97.5": offset + 5.6 * unit,
    }
    _, *cells = format_table(pd.DataFrame([row], ["mu"])).splitlines()[1].split()
    np.testing.assert_allclose(list(map(float, cells)), list(row.values()), rtol=0, atol=0.06 * unit)
    assert max(map(len, cells)) <= 13


def test_a_terminal_table_is_aligned_and_harmless():
    frame = pd.DataFrame({"mean": [1.5, np.nan, 2.5], "k_hat": [np.nan, 0.25, 1]}, ["a\n\x1b[0m", "東京", "c"])
    assert format_table(frame, 2).splitlines() == [
        "            mean  k_hat",
        r"a\n\x1b[0m  1.50      -",
        "東京        none  0.250",
        "none: the moment does not exist, because the posterior's tail is too heavy.",
        "The first 2 of 3 rows.",
    ]


def test_a_fit_is_also_described_as_a_ratio(findings):
    ratios = describe(findings.posterior, [0.5], "OR").partition("On the scale of the odds ratio")[2]
    name, median = ratios.split()[1:3]
    assert (name, float(median)) == ("mu", pytest.approx(np.exp(findings.posterior.table()[0, 3]), abs=0.01))
    assert "tau" not in ratios


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    labels = ["=1+1", "+a", "-b", "@c", " =d", "\te", "-5", 'a,"é"\r=1']
    frame = pd.DataFrame({"=x": [-1 / 3, *[np.nan] * 7]}, pd.Index(labels, name="group"))
    write_csv(frame, tmp_path / "table.csv")
    header, *rows = read_csv(tmp_path / "table.csv")
    assert header == ["group", "'=x"]
    assert [row[0] for row in rows] == [*(f"'{label}" for label in labels[:6]), *labels[6:]]
    assert float(rows[0][1]) == -1 / 3 and rows[1][1] == ""
