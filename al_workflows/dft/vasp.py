"""VASP with the settings of the Materials Project, JARVIS-DFT and OQMD."""

import shlex
import shutil
import warnings
from abc import abstractmethod
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any, Self

from atomate2 import SETTINGS
from atomate2.vasp.flows.core import DoubleRelaxMaker
from atomate2.vasp.flows.elastic import ElasticMaker
from atomate2.vasp.flows.mp import MPGGADoubleRelaxStaticMaker
from atomate2.vasp.jobs.base import BaseVaspMaker
from monty.serialization import loadfn
from pymatgen.analysis.compatibility import MaterialsProject2020Compatibility
from pymatgen.core import Structure
from pymatgen.io.vasp.inputs import Kpoints, Potcar
from pymatgen.io.vasp.sets import BadInputSetWarning, MPRelaxSet, VaspInputSet

from al_workflows.dft.recipe import Outcome, Recipe, Run, mean_normal, packaged_table, require_success
from al_workflows.errors import InputError

_IONS_ONLY = {"ISIF": 2, "IBRION": 2, "NSW": 99, "EDIFFG": -0.005, "ISMEAR": 0, "SIGMA": 0.05}


@dataclass(frozen=True)
class VaspRecipe(Recipe):
    """Two relaxations, then a static run."""

    @abstractmethod
    def maker(self) -> MPGGADoubleRelaxStaticMaker:
        """Return the atomate2 Maker, to inspect or to run by itself."""

    def corrected_energy(self, task: Any) -> float:
        """Return the cell's energy as the database counts it."""
        return float(task.output.energy)

    def calculate(self, structure: Structure, run: Run) -> Outcome:
        task = run(self.maker().make(structure))
        require_success(task)
        size = len(task.structure)
        moment = (task.calcs_reversed[0].output.outcar or {}).get("total_magnetization")
        return Outcome(
            task.structure,
            self.corrected_energy(task) / size,
            task.output.bandgap,
            moment and abs(moment) / size,
        )

    def inputs(self, structure: Structure) -> dict[str, str]:
        with warnings.catch_warnings():
            # A recipe follows its database, whatever pymatgen would advise.
            warnings.simplefilter("ignore", BadInputSetWarning)
            written = self._first_inputs().get_input_set(structure, potcar_spec=True)
        return {name: str(content) for name, content in written.items()}

    def pressure(self, structure: Structure, relaxed: Structure, run: Run) -> float:
        task = run(self._ions_only(relaxed).make(structure))
        require_success(task)
        return mean_normal(task.output.stress)

    def check_installed(self, elements: Collection[str]) -> None:
        inputs = self._first_inputs()
        potcars = inputs._config_dict["POTCAR"]
        self.require(elements, potcars, "POTCAR")
        words = shlex.split(SETTINGS.VASP_CMD)
        for program in (words[0], *(word for word in words if "vasp" in word.lower())):
            if not shutil.which(program):
                raise InputError(
                    f"{program} is not on PATH: set VASP_CMD in ~/.atomate2.yaml, or load its module"
                )
        try:
            Potcar([potcars[element] for element in sorted(elements)], inputs.potcar_functional)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self.name} needs VASP's {inputs.potcar_functional} POTCARs under PMG_VASP_PSP_DIR: {error}"
            ) from error

    def _first_inputs(self) -> Any:
        twice: Any = self.maker().relax_maker
        return twice.relax_maker1.input_set_generator

    def _ions_only(self, relaxed: Structure) -> Any:
        """Return the static step, changed to relax the ions on the mesh of the unstrained cell."""
        maker: Any = self.maker().static_maker
        inputs = maker.input_set_generator
        inputs.user_kpoints_settings = inputs.get_input_set(relaxed, potcar_spec=True)["KPOINTS"]
        inputs.user_incar_settings |= _IONS_ONLY
        return BaseVaspMaker("strained relax", inputs)


@dataclass(frozen=True)
class VaspMP(VaspRecipe):
    """PBE and PBE+U with the MP2020 corrections."""

    name: str = "vasp-mp"

    def maker(self) -> MPGGADoubleRelaxStaticMaker:
        return MPGGADoubleRelaxStaticMaker()

    def corrected_energy(self, task: Any) -> float:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to guess oxidation states")
            entry = MaterialsProject2020Compatibility().process_entry(task.structure_entry, on_error="raise")
        return float(entry.energy)  # type: ignore[union-attr]

    def bulk_modulus(self, relaxed: Structure, run: Run) -> float:
        """Return the Voigt-Reuss-Hill average, from atomate2's elastic flow on the database's functional."""
        strained = self._ions_only(relaxed)
        strained.input_set_generator.user_incar_settings |= {
            "ENCUT": 700,
            "EDIFF": 1e-7,
            "EDIFFG": -0.001,
            "LREAL": False,
        }
        strained.input_set_generator.user_kpoints_settings = Kpoints.automatic_density(
            relaxed, 7000, force_gamma=True
        )
        tight = deepcopy(strained)
        tight.name = "tight relax"
        tight.input_set_generator.user_incar_settings["ISIF"] = 3
        twice: Any = DoubleRelaxMaker.from_relax_maker(tight)
        elastic = ElasticMaker(bulk_relax_maker=twice, elastic_relax_maker=strained)
        return float(run(elastic.make(relaxed)).derived_properties.k_vrh)


@dataclass(frozen=True)
class VaspJarvis(VaspRecipe):
    """OptB88vdW. JARVIS converges the cutoff and the mesh per material; these are fixed, on the safe side."""

    name: str = "vasp-jarvis"
    encut: float = 650
    k_length: float = 50
    """In Å, as in VASP's automatic mesh."""

    def maker(self) -> MPGGADoubleRelaxStaticMaker:
        functional = {"GGA": "BO", "PARAM1": 0.1833333333, "PARAM2": 0.22, "LUSE_VDW": True, "AGGAC": 0.0}
        incar = functional | {
            "PREC": "Accurate",
            "ENCUT": self.encut,
            "EDIFF": 1e-7,
            "ISMEAR": 0,
            "NELM": 500,
        }
        base = {
            "POTCAR": loadfn(str(files("jarvis") / "io" / "vasp" / "default_potcars.json")),
            "KPOINTS": {"length": self.k_length},
        }
        relax = {"IBRION": 2, "ISIF": 3, "NSW": 500, "EDIFFG": -0.001}
        return _three_steps("JARVIS", base | {"INCAR": incar | relax}, base | {"INCAR": incar})

    def tabulated_references(self) -> dict[str, float]:
        table = loadfn(str(files("jarvis") / "analysis" / "thermodynamics" / "unary.json"))
        return {element: float(entry["energy"]) for element, entry in table.items()}


@dataclass(frozen=True)
class VaspOQMD(VaspRecipe):
    """PBE, with U beside oxygen, and OQMD's fitted references."""

    name: str = "vasp-oqmd"
    with_oxygen: bool = False
    """Set by `for_elements`."""

    def maker(self) -> MPGGADoubleRelaxStaticMaker:
        table = packaged_table("oqmd.csv")
        u = table["u"][table["u"] > 0].to_dict()
        hubbard = {
            "LDAUU": u,
            "LDAUJ": dict.fromkeys(u, 0),
            "LDAUL": {element: 3 if element in ("Th", "Pa", "U", "Np", "Pu") else 2 for element in u},
        }
        # pymatgen looks U up under the most electronegative element, and an oxyfluoride has oxygen too.
        incar = {key: {"O": values, "F": values} for key, values in hubbard.items()}
        common = incar | {"LDAU": self.with_oxygen, "LDAUTYPE": 2, "ENCUT": 520, "NELMIN": 5, "LREAL": False}
        relax = {"PREC": "Accurate", "ISMEAR": 1, "SIGMA": 0.2, "IBRION": 2, "ISIF": 3, "NSW": 60}
        steps = ((common | relax, 6000), (common | {"PREC": "Medium", "ISMEAR": -5}, 8000))
        potcars = table["potcar"].to_dict()
        return _three_steps(
            "OQMD",
            *({"INCAR": incar, "KPOINTS": {"grid_density": k}, "POTCAR": potcars} for incar, k in steps),
        )

    def for_elements(self, elements: Collection[str]) -> Self:
        return replace(self, with_oxygen="O" in elements)

    def corrected_energy(self, task: Any) -> float:
        shifts = packaged_table("oqmd.csv")["u_shift"]
        amounts = task.structure.composition.get_el_amt_dict()
        return float(
            task.output.energy
            - self.with_oxygen * sum(shifts[element] * count for element, count in amounts.items())
        )

    def tabulated_references(self) -> dict[str, float]:
        return dict(packaged_table("oqmd.csv")["chemical_potential"].to_dict())


def _three_steps(database: str, relax: dict[str, Any], static: dict[str, Any]) -> MPGGADoubleRelaxStaticMaker:
    def step(name: str, config: dict[str, Any]) -> BaseVaspMaker:
        spin = {"ISPIN": 2, "MAGMOM": MPRelaxSet.CONFIG["INCAR"]["MAGMOM"], "LORBIT": 11, "LWAVE": False}
        config = config | {"INCAR": spin | config["INCAR"], "POTCAR_FUNCTIONAL": "PBE"}
        inputs: Any = VaspInputSet(config_dict=config, force_gamma=True)
        return BaseVaspMaker(f"{database} {name}", inputs)

    twice = DoubleRelaxMaker.from_relax_maker(step("relax", relax))
    return MPGGADoubleRelaxStaticMaker(f"{database} relax and static", twice, step("static", static))
