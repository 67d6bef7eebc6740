import subprocess
import sys

import pytest

from jaxhier.data.datasets import CREDITS, dataset_path, load_dataset
from jaxhier.data.tables import read_table
from jaxhier.errors import InputError

ROWS = {"bcg": 13, "beta_blockers": 22, "eight_schools": 8, "polls_2016": 7, "rat_tumors": 71}


def test_every_bundled_file_has_a_credit():
    assert {path.stem for path in dataset_path("bcg").parent.iterdir()} == set(CREDITS) == set(ROWS)


@pytest.mark.parametrize("name", ROWS)
def test_sizes_and_labels(name):
    frame = load_dataset(name)
    assert len(frame) == ROWS[name]
    assert read_table(name).labels() == frame.iloc[:, 0].tolist()


def test_published_figures():
    assert load_dataset("rat_tumors")[["y", "n"]].sum().tolist() == [267, 1739]
    assert load_dataset("eight_schools")["y"].tolist() == [28, 8, -3, 7, -1, 1, 18, 12]


def test_unknown_name():
    with pytest.raises(InputError, match="choose from bcg, beta_blockers"):
        dataset_path("rats")


def test_imports_stay_light():
    script = (
        "import sys, jaxhier.data.datasets, jaxhier.data.effects\n"
        "assert 'pandas' not in sys.modules\n"
        "from jaxhier.data.tables import read_table\n"
        "read_table('bcg')\n"
        "assert not {'jax', 'scipy', 'arro3', 'python_calamine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
