"""Rows that are dropped must change nothing for the others."""

import numpy as np
import pandas as pd
import pytest
from small import BOOSTER, ERROR, NETWORK, QBC, VARIANCE, Counting, replay

import al_workflows


def with_bad_rows(frame):
    bad = frame[3:8].assign(material_id=[f"{start}-bad" for start in "aemsz"]).reset_index(drop=True)
    bad.at[0, "lattice"] = np.zeros(9)
    bad.at[1, "lattice"] = np.full(9, np.nan)
    bad.at[2, "frac_coords"] = np.zeros(3 * len(bad["numbers"][2]))
    bad.at[3, "numbers"] = np.full(len(bad["numbers"][3]), 200)
    bad.at[4, "frac_coords"] = np.zeros(2)
    return pd.concat([bad[:2], frame[:20], bad[2:], frame[20:]], ignore_index=True)


def select(known, offered, **options):
    return al_workflows.select(known, candidates=offered, target="e_form", **options)


def predict(known, offered, model):
    return al_workflows.predict(al_workflows.train(known, target="e_form", model=model), offered)


def campaign(known, offered, **settings):
    own = {"name": "c", "data": known, "candidates": offered, "target": "e_form", "budget": 30, "batch": 8}
    al_workflows.campaign(own | {"strategy": VARIANCE, "model": BOOSTER} | settings)
    return al_workflows.labels("c")[["material_id", "e_form", "round"]]


def subset(known, _):
    replay(known, split="composition", strategies=[QBC])
    return al_workflows.subset("run", strategy="qbc", fraction=0.5)


COMMANDS = {
    "select": lambda *data: select(*data, n=20, strategy=VARIANCE),
    "select by cost": lambda *data: select(*data, budget=900, strategy=VARIANCE),
    "select by a network": lambda *data: select(*data, n=9, strategy="qbc", guide=[BOOSTER, NETWORK]),
    "prune": lambda known, _: al_workflows.prune(known, target="e_form", keep=0.2, strategy=ERROR),
    "predict": lambda *data: predict(*data, BOOSTER),
    "predict by a network": lambda *data: predict(*data, NETWORK),
    "replay": subset,
    "campaign": lambda *data: campaign(*data, recipe="lookup"),
    "calibrated campaign": lambda *data: campaign(*data, recipe=Counting(), calibrate=8),
    "candidates": lambda known, _: al_workflows.candidates(known, elements=["Ni", "Pd"], max_sites=4),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_broken_structures_change_no_result(alloys, command, monkeypatch):
    known = alloys[-120:]
    offered = pd.concat([known[:10].assign(material_id=known["material_id"] + "-again"), alloys[-180:-120]])
    results = []
    for name, data in (("clean", (known, offered)), ("bad", map(with_bad_rows, (known, offered)))):
        monkeypatch.setenv("ALW_WORKSPACE", name)
        results.append(COMMANDS[command](*data).reset_index(drop=True))
    pd.testing.assert_frame_equal(*results)
    clean, bad = (result.attrs.get("dropped", {}) for result in results)
    assert clean == {name: reason for name, reason in bad.items() if not name.endswith("-bad")}
