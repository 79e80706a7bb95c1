import contextlib
import gzip
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.eos import calculate_eos
from ase.units import GPa
from atomate2.vasp.flows.core import DoubleRelaxMaker
from atomate2.vasp.powerups import update_user_incar_settings
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Lattice, Structure
from pymatgen.io.vasp import Incar, Kpoints
from servers import require

import al_workflows
from al_workflows import InputError, JobError
from al_workflows.dft import ground_states
from al_workflows.dft.catalog import resolve_recipe
from al_workflows.dft.makers import EmtRelaxMaker
from al_workflows.dft.pwx import _require_convergence, band_gap
from al_workflows.dft.recipe import CalculationError
from al_workflows.dft.symmetry import space_group
from al_workflows.dft.vasp import VaspRecipe


def crystal(group, lattice, sites):
    return Structure.from_spacegroup(
        group, lattice, list(sites), list(sites.values())
    ).get_primitive_structure()


SILICON = crystal("Fd-3m", Lattice.cubic(5.469), {"Si": [0, 0, 0]})
HEMATITE = crystal("R-3c", Lattice.hexagonal(5.04, 13.75), {"Fe": [0, 0, 0.355], "O": [0.306, 0, 0.25]})
TUNGSTITE = crystal("Pm-3m", Lattice.cubic(3.8), {"W": [0, 0, 0], "O": [0.5, 0, 0]})
YB_OXIDE = crystal("Fm-3m", Lattice.cubic(4.88), {"Yb": [0, 0, 0], "O": [0.5] * 3})
MG2SI = crystal("Fm-3m", Lattice.cubic(6.36), {"Si": [0, 0, 0], "Mg": [0.25] * 3})
CU3AU = crystal("Pm-3m", Lattice.cubic(3.6), {"Au": [0, 0, 0], "Cu": [0.5, 0.5, 0]})


def test_emt_labels_are_ases_own(alw):
    def relaxed(atoms):
        atoms.calc = EMT()
        _, energy, modulus = calculate_eos(atoms, eps=0.03).fit()
        return energy / len(atoms), modulus / GPa

    CU3AU.to("Cu3Au.cif")
    assert (
        alw("label", "Cu3Au.cif", "--recipe", "emt", "--target", "e_form,bulk_modulus", "-o", "out.parquet")[
            0
        ]
        == 0
    )
    row = al_workflows.convert("out.parquet").iloc[0]
    (final,) = al_workflows.to_structures(al_workflows.convert("out.parquet")).values()
    (alloy, modulus), (copper, _), (gold, _) = map(
        relaxed, [final.to_ase_atoms(), bulk("Cu", a=3.59), bulk("Au", a=4.06)]
    )
    assert row["e_form"] == pytest.approx(alloy - 0.75 * copper - 0.25 * gold, abs=1e-3)
    assert row["bulk_modulus"] == pytest.approx(modulus, rel=0.02)
    assert (row["recipe"], row["cost"], row["input_lattice"][0]) == ("emt", 64, pytest.approx(3.6))
    assert final.lattice.a > 3.65
    with al_workflows.stores.workspace.open_archive() as archive:
        assert archive.store.get_output(row["task"])["ase_calculator_name"] == "emt"


def test_an_unconverged_maker_gives_no_label():
    with pytest.raises(JobError, match="did not converge"):
        al_workflows.label([CU3AU], recipe=EmtRelaxMaker(steps=2, relax_kwargs={"fmax": 1e-7}))


def inputs(name, structure):
    files = resolve_recipe(name).for_elements(structure.symbol_set).inputs(structure)
    return Incar.from_str(files["INCAR"]), files["POTCAR.spec"].split(), Kpoints.from_str(files["KPOINTS"])


@pytest.mark.filterwarnings("ignore:The structure contains Ytterbium")
@pytest.mark.parametrize(
    ("name", "potcars", "u_of_iron", "u_of_tungsten"),
    [
        ("vasp-mp", "Si Fe_pv W_pv Yb_2", 5.3, 6.2),
        ("vasp-jarvis", "Si Fe_pv W_pv Yb_2", None, None),
        ("vasp-oqmd", "Si Fe W_pv Yb_2", 4.0, None),
    ],
)
def test_vasp_inputs_follow_each_database(name, potcars, u_of_iron, u_of_tungsten):
    structures = (SILICON, HEMATITE, TUNGSTITE, YB_OXIDE)
    values = (None, u_of_iron, u_of_tungsten, None)
    for structure, potcar, u in zip(structures, potcars.split(), values, strict=True):
        incar, written, mesh = inputs(name, structure)
        assert (written[0], incar.get("LDAUU"), incar["ISIF"], incar["ISPIN"]) == (potcar, u and [u, 0], 3, 2)
        if name == "vasp-jarvis":
            assert (incar["GGA"].upper(), incar["LUSE_VDW"], incar["PARAM2"], incar["AGGAC"]) == (
                "BO",
                True,
                0.22,
                0,
            )
            assert incar["PARAM1"] == pytest.approx(0.18333, abs=1e-5)
        else:
            assert ("GGA" in incar, incar["ENCUT"], mesh.style.name) == (False, 520, "Gamma")


def test_oqmds_static_run_and_its_u_beside_oxygen_only():
    static = (
        resolve_recipe("vasp-oqmd")
        .maker()
        .static_maker.input_set_generator.get_input_set(SILICON, potcar_spec=True)
    )
    assert (static["INCAR"]["ISMEAR"], static["INCAR"].get("NSW", 0)) == (-5, 0)
    assert 6500 < 2 * np.prod(static["KPOINTS"].kpts) < 9000
    assert "LDAUU" not in inputs("vasp-oqmd", HEMATITE.copy().replace_species({"O": "F"}))[0]
    assert inputs("vasp-oqmd", HEMATITE.copy().replace(-1, "F"))[0]["LDAUU"] == [4, 0, 0]


@pytest.fixture
def recorded_vasp(real_data, monkeypatch):
    """VASP is licensed, so each run is answered with the files of a real one on silicon."""
    from pymatgen.io.vasp.sets import VaspInputSet

    def run(**_):
        incars.append(Incar.from_file("INCAR"))
        for path in (real_data / "vasp_si").iterdir():
            Path(path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        for name in ("WAVECAR", "CHGCAR"):
            Path(name).touch()

    incars, write = [], VaspInputSet.get_input_set
    monkeypatch.setattr("atomate2.vasp.jobs.base.run_vasp", run)
    monkeypatch.setattr(
        VaspInputSet,
        "get_input_set",
        lambda self, *given, **more: write(self, *given, **more | {"potcar_spec": True}),
    )
    monkeypatch.setattr(VaspInputSet, "nelect", 8)
    monkeypatch.setattr(VaspRecipe, "check_installed", lambda *_: None)
    return incars


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "reference"), [("vasp-mp", None), ("vasp-oqmd", -5.424893), ("vasp-jarvis", -4.1690586)]
)
def test_vasp_outputs_become_labels(real_data, recorded_vasp, name, reference):
    from pymatgen.io.vasp import Vasprun

    run = Vasprun(real_data / "vasp_si/vasprun.xml.gz", parse_potcar_file=False)
    row = al_workflows.label([run.final_structure], recipe=name).iloc[0]
    energy = run.final_energy / len(run.final_structure)
    assert row["e_form"] == pytest.approx(energy - (reference or energy), abs=1e-4)
    assert row["band_gap"] == pytest.approx(run.eigenvalue_band_properties[0], abs=0.01)
    assert [incar.get("NSW", 0) > 0 for incar in recorded_vasp[:3]] == [True, True, False]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["vasp-mp", "vasp-oqmd"])
def test_vasps_strained_cells_keep_the_databases_functional(recorded_vasp, name):
    with contextlib.suppress(JobError):  # the recorded stress does not answer to strain
        al_workflows.label([SILICON], recipe=name, target="bulk_modulus")
    strained = [incar for incar in recorded_vasp[3:] if incar["ISIF"] == 2]
    assert len(strained) >= 2
    assert not any("GGA" in incar or not incar["NSW"] for incar in strained)


def test_mp2020_corrects_an_oxide():
    from types import SimpleNamespace

    from pymatgen.entries.computed_entries import ComputedStructureEntry

    magnesia = YB_OXIDE.copy().replace_species({"Yb": "Mg"})
    parameters = {
        "run_type": "GGA",
        "potcar_spec": [{"titel": f"PAW_PBE {name} 06Sep2000", "hash": None} for name in ("Mg_pv", "O")],
    }
    task = SimpleNamespace(structure_entry=ComputedStructureEntry(magnesia, -12, parameters=parameters))
    assert resolve_recipe("vasp-mp").corrected_energy(task) / 2 == pytest.approx(-6 - 0.344, abs=1e-3)


def test_a_default_atomate2_maker_does_not_pass_for_a_database(alloys):
    settings = {
        "name": "c",
        "data": alloys[:9].assign(recipe="vasp-jarvis"),
        "candidates": alloys,
        "target": "e_form",
        "budget": 5,
    }
    with pytest.raises(
        InputError, match="from vasp-jarvis, and would be mixed with those of DoubleRelaxMaker"
    ):
        al_workflows.campaign(settings | {"recipe": DoubleRelaxMaker()})
    changed = update_user_incar_settings(DoubleRelaxMaker(), {"ENCUT": 400})
    assert resolve_recipe(changed).name != resolve_recipe(DoubleRelaxMaker()).name


def test_references_are_ground_states():
    groups = {
        "S": 70,
        "Mn": 217,
        "Fe": 229,
        "Mg": 194,
        "Si": 227,
        "La": 194,
        "Sm": 166,
        "Eu": 229,
        "U": 63,
        "Pu": 11,
    }
    assert {symbol: space_group(ground_states.ground_state(symbol)) for symbol in groups} == groups
    assert all(
        ground_states.ground_state(symbol).symbol_set == (symbol,) for symbol in ground_states.ELEMENTS
    )
    assert len(ground_states.ELEMENTS) == 91
    with pytest.raises(InputError, match="no reference energy for Am"):
        al_workflows.label([YB_OXIDE.copy().replace_species({"Yb": "Am"})], recipe="vasp-jarvis")


@pytest.mark.parametrize("structure", [SILICON, HEMATITE, MG2SI], ids=lambda each: each.reduced_formula)
def test_another_cell_of_a_crystal_shares_its_calculation_and_a_distortion_does_not(structure):
    recast = structure * [[1, 1, 0], [0, 2, 0], [0, 1, 1]]
    recast.apply_strain([0.001, -0.001, 0]).scale_lattice(3 * structure.volume).perturb(0.002, seed=0)
    paired = structure * (2, 1, 1)
    for site, shift in enumerate([0.03, -0.03]):
        paired.translate_sites([site], [shift, 0, 0], frac_coords=False)
    stretched = structure.copy().apply_strain([0.03, 0, 0])
    given = {"a": structure, "recast": recast, "paired": paired, "stretched": stretched}
    planned = al_workflows.label(given, recipe="vasp-mp", target="band_gap", dry_run=True).calculations
    assert set(planned["material_id"]) == {"a", "paired", "stretched"}


def test_the_orderings_of_an_alloy_are_told_apart_without_matching_every_pair(monkeypatch):
    cell, rng = bulk("Cu", cubic=True) * (2, 2, 1), np.random.default_rng(0)
    orderings = [
        Structure(cell.cell[:], rng.permutation([29, 79] * 8).tolist(), cell.get_scaled_positions())
        for _ in range(60)
    ]
    n_distinct = len(StructureMatcher(0.01, 0.01, 0.5).group_structures(orderings))
    fit, pairs = StructureMatcher.fit, []
    monkeypatch.setattr(StructureMatcher, "fit", lambda *given: pairs.append(given) or fit(*given))
    planned = al_workflows.label(orderings, recipe="vasp-mp", target="band_gap", dry_run=True).calculations
    assert len(planned) == n_distinct < 60
    assert len(pairs) < 120


def test_a_gap_is_counted_in_electrons():
    bands = np.array([[-2, 0.0, 1.0], [-1, 0.4, 1.5]])
    assert [band_gap(bands, bands, electrons, 0) for electrons in (4, 3)] == [0.6, 0]
    assert band_gap(bands, bands + 2, 2, 2) == 0
    assert band_gap(bands, bands + 3, 2, 2) == pytest.approx(0.6)


@pytest.fixture
def espresso():
    require("pw.x")
    if not os.environ.get("ESPRESSO_PSEUDO"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "ESPRESSO_PSEUDO does not name SSSP efficiency"
        )
    return Path(os.environ["ESPRESSO_PSEUDO"])


def test_what_is_missing_is_reported_before_the_first_job(espresso, monkeypatch, tmp_path):
    def refusal(recipe="qe-pbe"):
        with pytest.raises(InputError) as refused:
            al_workflows.campaign(
                {"name": "c", "candidates": [MG2SI], "target": "e_form", "recipe": recipe, "budget": 9}
            )
        assert al_workflows.runs().empty
        return str(refused.value)

    monkeypatch.setattr("atomate2.SETTINGS.VASP_CMD", "no_such_vasp")
    assert "no_such_vasp is not on PATH" in refusal("vasp-mp")
    assert "no parameters for Mg, Si" in refusal("emt")
    (own := tmp_path / "pseudo").mkdir()
    shutil.copy(next(espresso.glob("Si.*")), own)
    monkeypatch.setenv("ESPRESSO_PSEUDO", str(own))
    assert "no pseudopotential for Mg" in refusal()
    (own / "mg.upf").write_text("another library's")
    assert "no cutoffs are known for mg.upf" in refusal()
    monkeypatch.setenv("ALW_PW_COMMAND", "/nowhere/pw.x")
    assert "pw.x is not on PATH" in refusal()


def test_cutoffs_and_spin_follow_the_elements(espresso):
    def text(structure):
        return " ".join(
            al_workflows.label([structure], recipe="qe-pbe", dry_run=True).inputs["pw.in"].split()
        )

    assert all(words in text(HEMATITE) for words in ("ecutwfc = 90", "ecutrho = 1080", "nspin = 2"))
    assert "ecutwfc = 30" in text(MG2SI)
    assert "nspin" not in text(MG2SI)
    assert "calculation = 'vc-relax'" in text(MG2SI)
    assert "calculation = 'relax'" in text(ground_states.ground_state("O"))
    assert "starting_magnetization(2) = -0.4" in resolve_recipe("qe-pbe").inputs(
        ground_states.ground_state("Cr")
    )["pw.in"].replace("  ", "").replace("(1)", "(2)").replace(")=", ") =")


def test_a_users_variables_reach_pw_x(espresso):
    def planned(**parameters):
        cells = [HEMATITE, HEMATITE.copy().apply_strain(0.02)]
        return al_workflows.label(
            cells, recipe={"name": "qe-pbe", "parameters": parameters}, target="band_gap", dry_run=True
        )

    relaxed = planned(SYSTEM={"Degauss": 0.002}, ecutwfc=100, nspin=1, calculation="vc-relax")
    text = " ".join(relaxed.inputs["pw.in"].split())
    assert all(words in text for words in ("degauss = 0.002", "ecutrho = 1200", "nspin = 1", "'vc-relax'"))
    assert len(relaxed.calculations) == 1
    assert len(planned(calculation="scf").calculations) == 2
    with pytest.raises(InputError, match="Did you mean 'degauss'"):
        planned(degaus=0.01)
    with pytest.raises(InputError, match="sets starting_magnetization itself"):
        planned(**{"starting_magnetization(1)": 1})


def test_a_real_campaign_with_quantum_espresso(espresso):
    structures = {"Mg2Si": MG2SI, "Si": SILICON}
    settings = {
        "name": "c",
        "candidates": structures,
        "target": "e_form",
        "recipe": "qe-pbe",
        "budget": 4,
        "batch": 1,
    }
    result = al_workflows.campaign(settings)
    labels = al_workflows.labels("c").set_index("material_id")
    assert (len(result.rounds), result.rounds["calculations"].sum()) == (2, 3)
    assert labels["e_form"].to_dict() == pytest.approx({"Mg2Si": -0.16, "Si": 0}, abs=0.03)
    assert 0.5 < labels.loc["Si", "band_gap"] < 0.8


def test_aluminium_has_no_gap_and_iron_is_magnetic(espresso):
    quick = {
        "name": "qe-pbe",
        "k_spacing": 0.4,
        "parameters": {"ecutwfc": 45, "ecutrho": 400, "calculation": "scf"},
    }
    iron = al_workflows.label([bulk("Fe", a=2.84)], recipe=quick, target="band_gap").iloc[0]
    assert (iron["band_gap"], iron["magnetization"]) == (0, pytest.approx(2.2, abs=0.4))
    coarse = {"name": "qe-pbe", "k_spacing": 0.35}
    aluminium = al_workflows.label([bulk("Al")], recipe=coarse, target="band_gap,bulk_modulus").iloc[0]
    assert (aluminium["band_gap"], aluminium["bulk_modulus"]) == (0, pytest.approx(78, abs=8))


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        ({"electron_maxstep": 1}, "electrons did not converge"),
        ({"max_seconds": 0.01}, "ran out of time"),
        ({"nbnd": 1}, "crashed.*too few bands"),
    ],
)
def test_a_failed_run_of_pw_x_gives_its_reason(espresso, parameters, reason):
    with pytest.raises(JobError, match=reason):
        al_workflows.label(
            [SILICON], recipe={"name": "qe-pbe", "k_spacing": 1, "parameters": parameters}, target="band_gap"
        )


def test_candidates_are_new_distinct_and_within_the_filters(alw):
    rock_salts = [
        YB_OXIDE,
        YB_OXIDE.copy().replace_species({"Yb": "Mg"}).scale_lattice(19),
        YB_OXIDE * (2, 1, 1),
    ]
    al_workflows.convert([*rock_salts, MG2SI, HEMATITE, CU3AU], output="known.parquet")
    made = al_workflows.candidates("known.parquet", elements=["mg", "Si", "O"], max_sites=3)
    assert sorted(made["formula"]) == ["Mg2O", "MgO2", "MgSi", "MgSi2", "Si2O", "SiO", "SiO2"]
    structures = list(al_workflows.to_structures(made).values())
    assert len(StructureMatcher().group_structures([*structures, *rock_salts, MG2SI])) == len(structures) + 3
    assert (
        alw("candidates", "known.parquet", "--elements", "Ca,Mg", "--keep", "O", "-o", "oxides.parquet")[0]
        == 0
    )
    assert {"CaO", "Ca2O3", "Mg2O3"} == {
        name for name in al_workflows.convert("oxides.parquet")["formula"] if "O" in name
    }


@pytest.mark.parametrize(("force", "stress"), [(0, 1.3), (0, 12), (0.02, 1.3)])
def test_a_stalled_relaxation_counts_only_within_the_noise(force, stress):
    steps = [
        f"Gradient error = {f:.1E} Ry/Bohr\nCell gradient error = {s:.1E} kbar\n"
        for f, s in [(0, 0), (force, stress)]
    ]
    output = "".join(steps) + "bfgs failed after 5 scf cycles\nJOB DONE"
    with (
        nullcontext() if (force, stress) == (0, 1.3) else pytest.raises(CalculationError, match="relaxation")
    ):
        _require_convergence(output, 3)
