import errno
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxhier as jh
from jaxhier.app import folder, machine, runner
from jaxhier.app.cli import main

CONFIGS = Path(__file__).parents[1] / "configs"
QUICK = ["normal-normal", "eight_schools", "--replicates", "0", "--no-loo", "--no-figures"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXHIER_CACHE", "")


@pytest.fixture
def document(capsys):
    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        captured = capsys.readouterr()
        assert status == 0, captured.err
        return json.loads(captured.out, parse_constant=pytest.fail)

    return run


@pytest.fixture
def refusal(capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 2
        captured = capsys.readouterr()
        assert (captured.out, captured.err.count("\n")) == ("", 1)
        return captured.err

    return run


def test_the_main_job(capsys, rats):
    assert main(["run", str(CONFIGS / "rat_tumors.toml")]) == 0
    assert "log_concentration" in capsys.readouterr().out
    out = Path("results/rat_tumors")
    summary, record = (json.loads((out / name).read_text()) for name in ("summary.json", "run.json"))
    assert summary["new_group"]["mean"] == pytest.approx(rats.summary().loc["new_group", "mean"])
    assert summary["hyper"]["concentration"]["mean"] is None
    assert summary["thresholds"][0]["new_group"] == pytest.approx(rats.exceedance(0.1381151)["new_group"], abs=1e-5)
    assert summary["checks"]["same"]["statistics"]["zeros"]["p_value"] == pytest.approx(0.1018, abs=0.012)
    assert summary["checks"].keys() == {"same", "new"}
    assert summary["loo"]["elpd"] == pytest.approx(-158.55, abs=0.005)
    assert summary["hmc_diagnostics"]["converged"]
    assert summary["mode"]["log_concentration"] == pytest.approx(2.74, abs=0.05)
    assert (record["format"], record["seed"], len(record["data_sha256"])) == (1, 0, 64)
    assert {"jax", "jaxhier"} < record["versions"].keys()
    assert len(pd.read_csv(out / "tables" / "summary.csv")) == 76
    assert len(list((out / "figures").iterdir())) > 5
    np.testing.assert_allclose(jh.load(out).table(), rats.table(), rtol=1e-9)


@pytest.mark.parametrize("name", ["polls_2016", "eight_schools", "bcg", "pumps"])
def test_a_result_folders_config_repeats_the_run(name, document):
    config = Path("quiet.toml")
    config.write_text((CONFIGS / f"{name}.toml").read_text().replace("data/", f"{CONFIGS}/data/") + "figures = false\n")
    first, second = document("run", config, "--out", "first"), document("run", "first/config.toml", "--out", "second")
    assert first["converged"]
    assert first == second


def test_the_beta_blockers_give_the_books_tables(document):
    found = document(
        "fit", "normal-normal", "beta_blockers", "--measure", "OR", "--quantiles", "0.025,0.25,0.5,0.75,0.975"
    )
    book = [  # BDA3 tables 5.5 and 5.4, which are simulated
        (found["hyper"]["mu"], [-0.37, -0.29, -0.25, -0.20, -0.11]),
        (found["hyper"]["tau"], [0.02, 0.08, 0.13, 0.18, 0.31]),
        (found["new_group"], [-0.58, -0.34, -0.25, -0.17, 0.11]),
        (found["groups"][6], [-0.61, -0.43, -0.36, -0.28, -0.17]),
    ]
    for summary, quantiles in book:
        assert list(summary.values())[-5:] == pytest.approx(quantiles, abs=0.03)


def test_documents_have_the_fixed_shapes(document, polls):
    fit = document("fit", "normal-normal", "polls_2016")
    assert list(fit["hyper"]["mu"]) == ["mean", "sd", "q2.5", "q50", "q97.5"]
    assert [group["group"] for group in fit["groups"]] == polls.model.group_labels()
    assert fit["groups"][4]["q50"] == pytest.approx(polls.summary().loc["theta[IBD]", "q50"])
    assert fit["log_evidence"] is None
    assert fit["diagnostics"]["device"]
    chains = document("fit", "normal-normal", "polls_2016", "--method", "hmc")["diagnostics"]
    assert (chains["divergences"], chains["max_rhat"] < 1.01, chains["min_ess_bulk"] > 3000) == (0, True, True)
    check = document("check", "normal-normal", "polls_2016", "--replicate", "new", "--replicates", 50_000)
    assert check["statistics"]["min"]["p_value"] == pytest.approx(0.6175, abs=0.01)
    assert document("loo", "normal-normal", "polls_2016")["elpd"] == pytest.approx(-13.65908, abs=1e-4)
    regression = document("fit", "normal-normal", "bcg", "--measure", "RR", "--covariates", "latitude")
    assert list(regression["coefficients"]) == ["intercept", "latitude"]
    priors = "--mu-prior", "normal:0,20", "--tau-prior", "half-normal:5"
    assert document("calibrate", "normal-normal", "eight_schools", *priors, "--simulations", 200)["passed"]


def test_by_gives_each_data_set_its_result_or_its_error(document):
    rows = [
        f"{key};{label};{y};{se}"
        for key, size in (("é", 5), ("007", 2), ("bad", 4))
        for label, y, se in zip("abcde", range(size), ["1,5", "2", "2", "1", "3"], strict=False)
    ]
    Path("all.csv").write_text("\n".join(["Review;Study;Effect;SE", *rows, "bad;x;1;0"]), "utf-8")
    job = "normal-normal", "all.csv", "--by", "review", "--column", "y=Effect"
    for command in "fit", "check", "loo", "report":
        found = document(command, *job)
        assert list(found) == ["é", "007", "bad"]
        assert "error" not in found["é"]
        assert "improper" in found["007"]["error"]
        assert "13" in found["bad"]["error"]
    assert found["é"]["groups"][0]["group"] == "a"
    assert {"summary.csv", "loo.csv", "checks_new.csv"} < set(os.listdir("results/all/tables"))


def test_by_keeps_warnings_notes_and_the_ratio_scale(capsys, document, refusal):
    Path("trials.csv").write_text("k,events_t,n_t,events_c,n_c\na,0,20,3,20\na,2,30,4,30\na,5,40,9,40\n")
    job = "normal-normal", "trials.csv", "--by", "k", "--measure", "OR"
    assert main(["fit", *job]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("WARNING: a: The prior drives", "a: A zero cell", "odds ratio"))
    assert "The prior drives" in document("check", *job)["a"]["warnings"][0]
    assert "zero cell" in document("report", *job)["a"]["diagnostics"]["notes"][0]
    assert "zero cell" in Path("results/trials/report.html").read_text("utf-8")
    assert "'zeros' needs" in refusal("check", *job, "--statistics", "zeros")


@pytest.mark.parametrize("command", ["fit", "check", "loo"])
def test_text_output_names_the_device(command, capsys):
    assert main([command, "normal-normal", "polls_2016", "--device", "cpu"]) == 0
    assert "Device: cpu" in capsys.readouterr().out


def test_reading_options():
    read = partial(jh.read_model, "normal-normal", independent=True)
    frame = pd.DataFrame({"group": list("aabb"), "y": [1.0, 3, 4, 8], "se": 1, "variance": 4, "n": [1, 2, 3, 4]})
    with pytest.raises(jh.InputError, match="both se and variance"):
        jh.read_model("normal-normal", frame)
    assert read(frame, uncertainty="variance").se.tolist() == [2] * 4
    assert jh.read_model("normal-normal", frame[["group", "y"]], sigma=2).y.tolist() == [2, 6]
    coded = frame.drop(columns="variance").assign(dose=[1, 2, 1, 2], site=list("pqqr"))
    for source, name in (coded, "factor(dose)"), (coded.astype({"dose": "category"}), "dose"):
        assert read(source, covariates=[name]).design.names == ["intercept", "dose=2"]
    assert "site = 'p'" in str(read(coded, covariates=["site"], by="group")["b"])
    logged = read(frame, uncertainty="se", covariates=["log(n)"])
    np.testing.assert_allclose(logged.arguments()["covariates"]["log(n)"], np.log(frame.n), atol=1e-15)
    trials = pd.DataFrame({"trial": ["x", "z"], "events_t": [0, 3], "n_t": 9, "events_c": 2, "n_c": 9})
    assert jh.effect_sizes(trials, "or")["corrected"].tolist() == [True, False]
    assert jh.read_model("normal-normal", trials, measure="OR").notes[0].endswith(": x.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colour = 1", "unknown key 'colour'"),
        ("seed = 'one'", "seed: Expected 'int'"),
        ("[hmc]\nchain = 4", "hmc: unknown key 'chain'"),
        ("[hmc]\nchains = 1.5", "hmc.chains: Expected 'int'"),
        ("[hmc]\nchains = 100000", "past the limit"),
        ("[fit]\nmethod = 'gibbs'", "fit.method"),
        ("[fit]\nresolution = 9", "needs a window"),
        ("[priors]\nsigma = 'flat'", "no prior 'sigma'"),
        ("[priors]\ntau = 3", "priors.tau"),
        ("[questions]\nlevel = 95", "level must be"),
        ("[questions]\nstatistics = ['mode']", "no statistic 'mode'"),
        ("= 3", "not valid TOML"),
    ],
)
def test_a_bad_config_names_the_key(text, message, refusal):
    Path("bad.toml").write_text(f"model = 'normal-normal'\ndata.dataset = 'polls_2016'\n{text}\n")
    assert message in refusal("run", "bad.toml")
    assert not Path("results").exists()


def test_bad_data_and_options_get_one_message(refusal):
    Path("swapped.csv").write_text("Tumours\n\ngroup,y,n\na,3,20\nb,25,9\n")
    Path("zeros.csv").write_text("y,n\n0,20\n0,20\n")
    assert "line 5" in refusal("fit", "beta-binomial", "swapped.csv")
    assert "--concentration-prior" in refusal("report", "beta-binomial", "zeros.csv")
    assert "no file missing.csv" in refusal("fit", "beta-binomial", "missing.csv")
    assert "no prior 'tau'" in refusal("fit", "beta-binomial", "zeros.csv", "--tau-prior", "half-normal:1")
    assert "--method hmc" in refusal("fit", "beta-binomial", "zeros.csv", "--chains", 2)
    assert "unrecognized arguments: --sed" in refusal("fit", "beta-binomial", "zeros.csv", "--sed", 2)


def test_a_missing_gpu_is_a_clear_error():
    command = [sys.executable, "-m", "jaxhier", "fit", "beta-binomial", "rat_tumors", "--device", "gpu"]
    done = subprocess.run(
        command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "cuda extra" in done.stderr


@pytest.mark.parametrize("device", ["gpu", "auto"])
def test_a_gpu_that_fails_to_start_gives_jaxs_reason(device):
    Path("jax_plugins").mkdir()
    Path("jax_plugins/broken.py").write_text("def initialize():\n    raise RuntimeError('the driver is too old')\n")
    command = [sys.executable, "-m", "jaxhier", "fit", "normal-normal", "missing", "--device", device]
    Path("missing").touch()
    done = subprocess.run(
        command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, capture_output=True, text=True, check=False
    )
    assert "the driver is too old" in done.stderr.splitlines()[0]
    assert "Traceback" not in done.stderr


def test_by_counts_its_failures_and_fails_if_all_do(capsys, refusal):
    Path("sets.csv").write_text("set,y,se\na,1,1\na,2,1\nb,1,1\nb,2,1\nb,4,1\n")
    Path("bad.csv").write_text("set,y,se\na,1,1\na,2,1\nb,Not Available,1\n")
    for command in "fit", "check", "loo", "report":
        assert "2 of 2 data sets failed. The first is 'a'" in refusal(
            command, "normal-normal", "bad.csv", "--by", "set"
        )
        assert not Path("results").exists()
        assert main([command, "normal-normal", "sets.csv", "--by", "set", "--json"]) == 0
        assert "1 of 2 data sets failed" in capsys.readouterr().err


def test_every_output_states_its_priors(capsys, document):
    Path("rare.csv").write_text("set,y,n\na,20,10000\na,25,10000\na,18,10000\nb,9,20\nb,7,30\n")
    one, many = ("beta-binomial", "rare.csv", "--independent"), ("beta-binomial", "rare.csv", "--by", "set")
    for command in "fit", "check", "loo":
        assert document(command, *one)["priors"] == {"mean_prior": "beta:1,1", "concentration_prior": "default"}
        found = document(command, *many)
        assert [found[key]["priors"]["mean_prior"] for key in "ab"] == ["beta:1,46.9", "beta:1,1"]
        for job, text in (one, "mean_prior = beta:1,1"), (many, "beta:1,46.9"):
            assert main([command, *job]) == 0
            assert text in capsys.readouterr().out
    document("report", *many, "--replicates", 0, "--no-loo")
    assert all("beta:1,46.9" in Path("results/rare", name).read_text() for name in ("report.html", "tables/priors.csv"))


def test_a_folder_of_earlier_defaults_repeats_its_run(document):
    earlier = Path(__file__).parent / "reference" / "format_1" / "events"
    again, before = document("run", earlier / "config.toml"), json.loads((earlier / "summary.json").read_text())
    assert again["priors"]["mean_prior"] == "log-flat"
    assert again["hyper"]["log_mean"] == pytest.approx(before["hyper"]["log_mean"], rel=1e-4)


def test_help_and_config_errors_import_no_jax():
    Path("bad.toml").write_text("model = 'normal-normal'\ndata.dataset = 'polls_2016'\npriors.tau = 'wide'\n")
    script = (
        "import contextlib, sys; from jaxhier.app.cli import main; assert main(['run', 'bad.toml']) == 2\n"
        "with contextlib.suppress(SystemExit): main(['report', '--help'])\n"
        "assert not {'jax', 'pandas'} & sys.modules.keys()"
    )
    assert (
        "--threshold"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


def test_earlier_results_are_not_replaced_unasked(document, refusal):
    for _ in range(2):
        document("report", *QUICK)
    assert sorted(os.listdir("results")) == ["eight_schools", "eight_schools-2"]
    assert "--overwrite" in refusal("report", *QUICK, "--out", "results/eight_schools")
    assert "not a result folder" in refusal("report", *QUICK, "--out", "results", "--overwrite")
    Path("results/eight_schools-2/tables/mine.txt").write_text("notes")
    assert "mine.txt" in refusal("report", *QUICK, "--out", "results/eight_schools-2", "--overwrite")
    Path("results", folder.RECORD).write_text("{}")
    assert "not a result folder" in refusal("report", *QUICK, "--out", "results", "--overwrite")
    assert "is a file" in refusal("report", *QUICK, "--out", "results/run.json/inside")
    document("report", *QUICK, "--out", "results/eight_schools", "--overwrite", "--seed", 5)
    assert json.loads(Path("results/eight_schools", folder.RECORD).read_text())["seed"] == 5


@pytest.mark.parametrize(
    ("failure", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space left"), 1)]
)
def test_a_failed_write_leaves_things_as_they_were(failure, status, document, monkeypatch):
    document("report", *QUICK, "--out", "kept")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(runner.storage, "save", fail)
    assert main(["report", *QUICK, "--out", "kept", "--overwrite", "--seed", "1"]) == status
    assert main(["report", *QUICK, "--out", "new"]) == status
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
    assert os.listdir() == ["kept"]


def test_a_second_process_traces_nothing_and_survives_a_damaged_cache():
    def run(*data):
        command = [sys.executable, "-m", "jaxhier", "fit", "normal-normal", *data, "--json"]
        environment = os.environ | {"JAXHIER_CACHE": "cache", "JAX_LOG_COMPILES": "1", "JAX_COMPILATION_CACHE_DIR": ""}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    first, second = (
        run("polls_2016", "--tau-prior", "half-normal:2"),
        run("eight_schools", "--tau-prior", "half-cauchy:5"),
    )
    assert "_mapped" in first.stderr
    assert "_mapped" not in second.stderr
    assert json.loads(second.stdout)["hyper"]["tau"]["q50"] == pytest.approx(2.77, abs=0.005)
    for index, path in enumerate(sorted(Path("cache/kernels").iterdir())):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content if index else content[:100])
    damaged = {path: path.read_bytes() for path in Path("cache/kernels").iterdir()}
    assert run("polls_2016", "--tau-prior", "half-normal:2").stdout == first.stdout
    assert len(damaged) >= 2 and all(path.read_bytes() != content for path, content in damaged.items())


def test_a_cache_that_others_can_write_to_is_not_used(monkeypatch):
    monkeypatch.setenv("JAXHIER_CACHE", "cache")
    private = machine.cache_folder()
    assert private.stat().st_mode & 0o777 == 0o700
    private.chmod(0o777)
    assert machine.cache_folder() is None


def test_a_study_resumes(document, refusal):
    sweep = "[[study]]\nname = 'g'\nwork = 'grid'\nmodel = 'normal-normal'\nvary = 'resolution'\nrepeats = 1\n"
    Path("study.toml").write_text(sweep + "values = [8]\n")
    first = document("run", "study.toml")["points"]
    chains = "[[study]]\nname = 'w'\nwork = 'window'\nmodel = 'normal-normal'\nvary = 'resolution'\nvalues = [32]\n"
    Path("study.toml").write_text(sweep + "values = [8, 2048]\n" + chains)
    found = document("run", "study.toml")
    assert found["points"][0] == first[0]
    assert all(point["error"] < 1e-3 and point["peak_memory_mb"] > 50 for point in found["points"])
    assert pd.read_csv("results/study/points.csv")["value"].tolist() == [8, 2048, 32]
    assert {"exponents.csv", "sweeps.svg", "error_against_time.svg"} < set(os.listdir("results/study"))
    Path("study.toml").write_text(sweep.replace("resolution", "chains") + "values = [8]\n")
    assert "study[0].vary" in refusal("run", "study.toml")


def test_exponents_and_the_gpu_crossover():
    from jaxhier.report.scaling import exponents

    values = np.array([10, 100, 1000, 10_000])
    lines = {"cpu": 1e-3 * values, "gpu": 0.05 * values**0.25}
    points = pd.concat(
        pd.DataFrame({"platform": name, "value": values, "run_seconds": line}) for name, line in lines.items()
    )
    fitted = exponents(points.assign(sweep="s", peak_memory_mb=1.0, error=np.nan).reset_index(drop=True))
    assert fitted["time_exponent"].tolist() == pytest.approx([1, 0.25])
    assert fitted["gpu_pays_from"].iloc[1] == 1000
