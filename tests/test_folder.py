"""Result folders when runs meet, are killed, or cannot print."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jaxhier.app import folder

QUICK = ["report", "normal-normal", "eight_schools", "--replicates", "0", "--no-loo", "--no-figures"]
STALLED = """
from jaxhier.app import folder
folder.publish(folder.Destination.of(None, "job", False), lambda staging: (print(flush=True), input()))
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXHIER_CACHE", "")


def writing(mark):
    record = {"versions": {"jaxhier": "0"}, "files": [], "mark": mark}
    return lambda staging: (staging / folder.RECORD).write_text(json.dumps(record))


def marks():
    return {
        path.parent.name: json.loads(path.read_text())["mark"] for path in Path().glob(f"results/*/{folder.RECORD}")
    }


@pytest.mark.parametrize("out", [None, Path("results/job")])
def test_two_runs_at_once_both_keep_their_work(out):
    first, second = (folder.Destination.of(out, "job", False) for _ in range(2))

    def overtaken(staging):
        writing("slow")(staging)
        assert folder.publish(second, writing("quick")) == Path("results/job")

    assert folder.publish(first, overtaken).samefile("results/job-2")
    assert marks() == {"job": "quick", "job-2": "slow"}


def test_a_killed_runs_scratch_is_cleared_and_a_living_ones_is_not():
    with subprocess.Popen([sys.executable, "-c", STALLED], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        (mine := Path("results/.notes.12345678.partial")).mkdir()
        (mine / "draft.txt").touch()
        folder.Destination.of(None, "other", False)
        assert len(os.listdir("results")) == 2
        run.kill()
    folder.Destination.of(None, "other", False)
    assert os.listdir("results") == [mine.name]


def test_results_that_a_killed_run_had_moved_aside_come_back():
    for name in "old", "new":
        (staging := Path("results/.job.abcd1234.partial", name)).mkdir(parents=True)
        writing(name)(staging)
    folder.Destination.of(None, "job", False)
    assert (os.listdir("results"), marks()) == (["job"], {"job": "old"})


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_standard_output_does_not_deny_the_results():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "jaxhier", *QUICK, "--out", "kept"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.endswith("the results are in kept.\n")
    assert Path("kept/report.html").exists()


def test_a_study_needs_no_resource_module(tmp_path):
    Path("sitecustomize.py").write_text("import sys; sys.modules['resource'] = None")
    sweep = "name = 'g'\nwork = 'grid'\nmodel = 'normal-normal'\nvary = 'resolution'\nrepeats = 1\nvalues = [8]\n"
    Path("study.toml").write_text(f"[[study]]\n{sweep}")
    command, environment = (
        [sys.executable, "-m", "jaxhier", "run", "study.toml", "--json"],
        {"PYTHONPATH": str(tmp_path)},
    )
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["points"][0]["peak_memory_mb"] is None
