"""The published tables that come with the package."""

from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from jaxhier.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

CREDITS: dict[str, str] = {
    "bcg": "Colditz et al. (1994), JAMA 271:698-702.",
    "beta_blockers": (
        "Yusuf, Peto, Lewis, Collins, Sleight (1985), Prog Cardiovasc Dis 27:335-371; "
        "the 22 trials of Gelman et al., Bayesian Data Analysis, 3rd ed., section 5.6."
    ),
    "eight_schools": "Rubin (1981); Gelman et al., Bayesian Data Analysis, 3rd ed., section 5.5.",
    "polls_2016": (
        "Seven national polls of the 2016 US presidential election: Clinton's lead and the margin of error, in points."
    ),
    "rat_tumors": ("Tarone (1982), Biometrics 38:215-220; Gelman et al., Bayesian Data Analysis, 3rd ed., table 5.1."),
}


def dataset_path(name: str) -> Path:
    """The CSV file of a bundled data set."""
    if name not in CREDITS:
        raise InputError(f"there is no bundled data set {name!r}; choose from {', '.join(CREDITS)}")
    return Path(str(resources.files("jaxhier.data") / "bundled" / f"{name}.csv"))


def load_dataset(name: str) -> "pd.DataFrame":
    """A bundled data set, with one row for each group."""
    import pandas as pd  # checking a config needs the names above, and should not wait for pandas

    return pd.read_csv(dataset_path(name), dtype={"group": str})
