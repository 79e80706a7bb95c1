"""Compare the ``qe-pbe`` recipe with the Materials Project, and run a small real campaign.

It needs ``pw.x`` and ``ESPRESSO_PSEUDO``, and resumes from its workspace.
"""

import argparse

import pandas as pd
from ase.build import bulk
from harness import data_file

import al_workflows

# Formation energies in eV/atom, from a release of 2020 or earlier with its own corrections.
COMPOUNDS = {
    "mp-1367": -0.155,
    "mp-2343": -0.186,
    "mp-1487": -0.658,
    "mp-987": -0.091,
    "mp-8062": -0.204,
    "mp-631": -0.808,
    "mp-2172": -0.485,
    "mp-1265": -3.062,
    "mp-2658": -0.327,
}
SHOWN = ["material_id", "formula", "e_form", "band_gap", "magnetization", "seconds"]


def compare_with_mp(materials: pd.DataFrame) -> None:
    elements = {symbol: bulk(symbol) for symbol in ("Si", "Al", "Fe")}
    for name, e_form in COMPOUNDS.items():
        row = al_workflows.label(
            materials[materials["material_id"] == name], recipe="qe-pbe", retry_failed=True
        )[SHOWN]
        print(row.assign(mp=e_form).round(3).to_string(index=False, header=False), flush=True)
    print(al_workflows.label(elements, recipe="qe-pbe", target="band_gap").filter(SHOWN).round(3).to_string())


def run_campaign(materials: pd.DataFrame) -> None:
    # A cubic cell relaxes in a few steps.
    cubic = {
        name: structure
        for name, structure in al_workflows.to_structures(materials).items()
        if structure.get_space_group_info()[1] >= 195
    }
    candidates = al_workflows.candidates(cubic, elements=["Mg", "Al", "Si"])
    settings = {"name": "mg-al-si", "candidates": candidates, "target": "e_form", "recipe": "qe-pbe"}
    result = al_workflows.campaign(settings | {"budget": 23, "test": 5, "batch": 5})
    print(f"{len(candidates)} candidates", result.rounds.to_string(), result.conclusion, sep="\n")
    print(al_workflows.labels("mg-al-si")[[*SHOWN, "round", "role"]].round(3).to_string())


def main() -> None:
    checks = {"campaign": run_campaign, "compounds": compare_with_mp}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", default=list(checks), choices=checks)
    materials = pd.read_parquet(data_file("mp_2019.parquet"))
    for name in parser.parse_args().checks:
        checks[name](materials[materials["numbers"].map(len) <= 3])


if __name__ == "__main__":
    main()
