"""Totals and pooled estimates among a table's rows are refused; look-alikes are data."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import jaxhier as jh

ARMS = "group,events_t,n_t,events_c,n_c\n"
TRIALS = "Alder,49,615,67,624\nBirch,44,758,64,771\nCedar,102,832,126,850\nElm,32,317,38,309\nFir,85,810,52,406\n"
NORTH, SOUTH = "Ash,12,3100\nBay,30,5200\nCove,7,2400\n", "Dale,41,6000\nEdge,9,4100\nFord,22,3900\n"
EFFECTS = "group,y,se\nA,-0.42,0.21\nB,0.15,0.33\nC,-1.05,0.48\nD,-0.27,0.12\nE,-0.66,0.25\nF,0.08,0.19\n"
MEANS = "group,mean_t,sd_t,n_t,mean_c,sd_c,n_c\nA,3,1,112,4,1,114\nB,2,1,230,3,1,231\nC,5,2,77,4,2,80\n"
RATES, EVENTS = "group,y,n\n", "group,y,exposure\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (path := tmp_path / "table.csv").write_text(text, "utf-8")
        header = text.partition("\n")[0].split(",")
        measure = "OR" if "events_t" in header else "MD" if "mean_t" in header else None
        name = "beta-binomial" if "n" in header else "gamma-poisson" if "exposure" in header else "normal-normal"
        return jh.read_model(name, path, **options | ({"measure": measure} if measure else {}))

    return read


SUMMARIES = {
    "RevMan's total": (ARMS + TRIALS + "Total (95% CI),312,3332,347,2960\n", "line 7"),
    "an outcome above its studies": (ARMS + "Mortality,312,3332,347,2960\n" + TRIALS, "line 2.*totals those below"),
    "no label": (ARMS + TRIALS + ",312,3332,347,2960\n", "line 7.*totals those above"),
    "subtotals": (f"{EVENTS}{NORTH}North,49,10700\n{SOUTH}South,72,14000\n", r"line 5 \(North\).*line 9"),
    "subtotals first": (f"{EVENTS}North,49,10700\n{NORTH}South,72,14000\n{SOUTH}", "line 2.*line 6"),
    "one subtotal": (f"{EVENTS}{NORTH}North,49,10700\n{SOUTH}", "line 5"),
    "sorted among the rest": (f"{EVENTS}{NORTH}Country,121,24700\n{SOUTH}", "line 5.*totals the others"),
    "rounded exposures": (EVENTS + "a,12,310.4\nb,30,520.4\nc,17,240.4\nState,59,1071.3\n", "line 5"),
    "small, but named": (RATES + "a,1,3\nb,2,4\nTeam Totals,3,7\n", "line 4"),
    "of more rows than are shown": (RATES + "a,1,30\nb,2,40\nc,4,35\nTotal,19,260\n", "line 5"),
    "of one study": (RATES + "a,1,30\nSubtotal (95% CI),1,30\nb,2,40\nc,4,35\n", "line 3"),
    "in another column": ("region,group,y,n\nN,a,1,3\nN,b,2,4\nTotal,,3,7\n", "line 4"),
    "sample sizes alone": (MEANS + "Pain,,,419,,,425\n", "line 5.*totals"),
    "columns added blindly": ("group,y,se\nA,1,2\nB,3,4\nTotal,4,6\n", "line 4"),
    "gathered at the end": (RATES + "a,120,451\nb,83,602\nc,211,773\nd,54,394\nN,203,1053\nS,265,1167\n", "line 6"),
    "an average": (RATES + "a,12,45\nb,8,60\nc,21,77\nd,7,38\nLeague Average,12,55\n", "line 6"),
    "beside an outcome": ("outcome,name,y,se\np,A,.1,.2\np,B,.5,.3\np,C,-.3,.25\np,Pooled,.07,.21\n", "line 5"),
    "a prediction": (EFFECTS + "Prediction interval,-0.29,0.4\n", "line 8"),
    "metafor's": (EFFECTS + "RE Model,-0.29,0.14\n", "line 8"),
    "Stata's": (EFFECTS + '"D+L Overall (I-squared = 52%, p = 0.06)",-0.29,0.14\n', "line 8"),
    "combined": (EFFECTS + "Combined,-0.27,0.13\n", "line 8"),
    "a common effect": (EFFECTS + "Aspirin,-0.2654,0.0824\n", "line 8.*pooled estimate"),
}


@pytest.mark.parametrize("kind", SUMMARIES)
def test_a_summary_is_refused_by_its_line(read, kind):
    text, message = SUMMARIES[kind]
    with pytest.raises(jh.InputError, match=f"{message}.*--keep-totals"):
        read(text)
    if ",,," not in text:
        assert len(read(text, keep_totals=True)) == text.count("\n") - 1


@pytest.mark.parametrize(
    "text",
    [
        RATES + "a,1,10\nb,2,10\nc,3,20\n",
        RATES + "a,3,10\nb,4,12\nc,7,22\nd,5,19\n",
        RATES + "a,0,1000\nb,0,1000\nc,0,2000\n",
        RATES + "Gold's,12,100\nPlanet,9,140\nTotal Fitness,40,260\nTotalCare,3,50\n",
        RATES + "Shell,12,100\nBP,9,140\nTotal,10,90\n",
        RATES + "AML,12,100\nCML,9,140\nALL,20,130\n",
        EFFECTS + "Overall 1998,-0.3,0.15\nSubtotal gastrectomy,-0.2,0.2\n",
        RATES + "ALL,120,450\nAML,40,210\nCML,12,90\nMeta,20,530\n",
        RATES + "Shell,12,100\nTotal,21,100\nBP,8,100\nEni,5,100\n",
        RATES + "Shell,1,10\nBP,2,12\nTotal Wine,3,22\nEni,5,39\n",
        "outcome,name,y,se\nOverall,A,.1,.2\nOverall,B,.5,.3\nOverall,Overall (1998),-.3,.25\n",
        EFFECTS + "Combined,0.9,0.3\n",
    ],
    ids=lambda text: text[-24:],
)
def test_chance_sums_and_real_names_are_data(read, text):
    assert len(read(text)) == text.count("\n") - 1


def test_sum_adds_no_total_of_a_groups_own_rows(read):
    with pytest.raises(jh.InputError, match=r"line 6.*line 7"):
        read("group,arm,y,n\nA,x,2,5\nB,x,1,7\nA,z,3,6\nB,z,5,9\nA,Total,5,11\nB,Total,6,16\n", sum=True)


def test_a_total_of_durations():
    table = pd.DataFrame({"y": [120, 81, 213, 414], "exposure": pd.to_timedelta([452, 601, 777, 1830], "D")})
    with pytest.raises(jh.InputError, match="row 4: this row totals"):
        jh.read_model("gamma-poisson", table)


@pytest.mark.parametrize("method", ["DerSimonian-Laird", "REML"])
def test_random_effects_are_found_without_a_label(method):
    rng = np.random.default_rng(0)
    se = rng.uniform(0.1, 0.4, 12)
    y, w = rng.normal(0, 0.6, 12), se**-2

    def restricted_deviance(between):
        w = 1 / (se**2 + between)
        return np.log(w.sum()) - np.log(w).sum() + w @ (y - w @ y / w.sum()) ** 2

    between = (w @ (y - w @ y / w.sum()) ** 2 - 11) / (w.sum() - w @ w / w.sum())
    if method == "REML":
        between = optimize.minimize_scalar(restricted_deviance, bounds=(0, 9), options={"xatol": 1e-9}).x
    w = 1 / (se**2 + between)
    table = pd.DataFrame({"y": [w @ y / w.sum(), *y], "variance": [1 / w.sum(), *se**2]}).round(5)
    with pytest.raises(jh.InputError, match="row 1: this row is the pooled estimate"):
        jh.read_model("normal-normal", table)


@pytest.mark.parametrize("largest", [12, 200, 5000])
def test_many_data_sets_raise_no_false_alarm_and_a_total_fails_only_its_own(largest):
    rng = np.random.default_rng(largest)
    n = rng.integers(1, largest, 3000)
    table = pd.DataFrame({"set": np.arange(3000) % 500, "y": rng.binomial(n, 0.2), "n": n})
    assert len(jh.read_model("beta-binomial", table[["y", "n"]])) == 3000
    table["group"] = "g" + table.index.astype(str)
    table.loc[3000] = [7, *table.loc[table["set"] == 7, ["y", "n"]].sum(), "Total"]
    models = jh.read_model("beta-binomial", table, by="set")
    assert [key for key, model in models.items() if isinstance(model, jh.InputError)] == ["7"]
    assert "row 3001" in str(models["7"])
