import numpy as np
import pytest
from harness import matminer_featurizer
from hypothesis import given
from hypothesis import strategies as st
from matminer.featurizers.composition import ElementFraction
from matminer.featurizers.structure import DensityFeatures
from matminer.utils.data import MagpieData, PymatgenData
from pymatgen.analysis.local_env import VoronoiNN
from pymatgen.core import Element, Lattice, Structure
from scipy.spatial.transform import Rotation

import al_workflows
from al_workflows.features.descriptors import LABELS
from al_workflows.features.elements import PROPERTIES, element_data
from al_workflows.features.kinds import compute_features
from al_workflows.features.voronoi import tessellate
from al_workflows.materials import MAX_SITES
from al_workflows.sources.loading import load

ROCK_SALT = Structure.from_spacegroup(225, Lattice.cubic(5.6), ["Na", "Cl"], [[0, 0, 0], [0.5, 0.5, 0.5]])
KNOWN = {
    "rock salt": ROCK_SALT,
    "simple cubic": Structure(Lattice.cubic(3), ["Po"], [[0, 0, 0]]),
    "lone atom": Structure(Lattice.cubic(12), ["He"], [[0.3, 0.3, 0.3]]),
    "hcp": Structure(Lattice.hexagonal(3.2, 5.2), ["Mg", "Pu"], [[1 / 3, 2 / 3, 0.25], [2 / 3, 1 / 3, 0.75]]),
    "noble gases": Structure(Lattice.cubic(4), ["Ne", "Ar"], [[0, 0, 0], [0.5, 0.5, 0.5]]),
    "XeF2": Structure(Lattice.tetragonal(4, 7), ["Xe", "F", "F"], [[0, 0, 0], [0, 0, 0.28], [0, 0, 0.72]]),
    "slab": Structure(
        Lattice.hexagonal(3, 14), ["Mo", "S", "S"], [[0, 0, 0.5], [0.3, 0.6, 0.4], [0.3, 0.6, 0.6]]
    ),
    "skewed": Structure([[3, 0, 0], [14, 3.3, 0], [5, 11, 3.1]], ["Fe", "O"], [[0, 0, 0], [0.4, 0.3, 0.5]]),
    # The first search sphere passes exactly through the corner atom's own images.
    "on the sphere": Structure.from_spacegroup(
        221, Lattice.cubic(5.173867), ["K", "Pt", "F"], [[0, 0, 0], [0.5, 0.5, 0.5], [0.122483, 0.5, 0.5]]
    ),
}


def features(*structures):
    frame = al_workflows.featurize(structures)
    assert not frame.attrs["dropped"]
    return frame[list(LABELS)].to_numpy()


def faces_of(structure, **options):
    return tessellate(load([structure]).materials.crystals(), **options)


def assert_cells_fill(structure):
    faces = faces_of(structure)
    assert faces.geometry.prod(axis=1).sum() / 6 == pytest.approx(structure.volume, rel=1e-9)
    return faces


@pytest.fixture(scope="module")
def matminer():
    return matminer_featurizer()


def test_labels_are_matminers(matminer):
    assert list(LABELS) == matminer.feature_labels()


@pytest.mark.filterwarnings("ignore:No Pauling")
@pytest.mark.parametrize("name", KNOWN)
def test_known_structures_equal_matminer(name, matminer):
    np.testing.assert_allclose(features(KNOWN[name])[0], matminer.featurize(KNOWN[name]), atol=1e-6, rtol=0)


@pytest.mark.parametrize("file", ["mp_2019", "jarvis_2021_sample", "mp_2025_elasticity"])
def test_real_structures_equal_matminer(file, real_data, matminer):
    materials = load(real_data / f"{file}.parquet").materials
    # matminer looks only 13 Å far, which is not enough in open cells.
    rows = np.flatnonzero((materials.site_counts() <= 24) & (materials.volumes_per_site() < 50))
    sample = materials.take(np.random.default_rng(0).choice(rows, 15, replace=False))
    theirs = [matminer.featurize(structure) for structure in sample.structures()]
    np.testing.assert_allclose(compute_features(sample, "descriptors")[0].values, theirs, atol=1e-6, rtol=0)


def test_an_open_cell_equals_pymatgen_with_a_longer_reach():
    dimer = Structure(np.diag([11, 12, 19]), ["Cu", "Au"], [[0, 0, 0], [0.1, 0.1, 0.08]])
    areas = [face["area"] for face in VoronoiNN(cutoff=40).get_voronoi_polyhedra(dimer, 0).values()]
    faces = faces_of(dimer)
    assert faces.geometry[:, 1].max() > 13
    np.testing.assert_allclose(np.sort(faces.geometry[: faces.starts[1], 0]), np.sort(areas), atol=1e-8)


def test_every_real_structure_gets_features(real_data):
    result = compute_features(load(real_data / "mp_2019.parquet").materials, "descriptors")[0]
    assert set(result.reasons) == {""}
    assert np.isfinite(result.values).all()


@pytest.mark.filterwarnings("ignore:No Pauling")
def test_element_tables_are_matminers():
    magpie, pymatgen, ours = MagpieData(), PymatgenData(), element_data()
    for number in range(1, 119):
        element = Element.from_Z(number)
        expected = [magpie.get_elemental_property(element, name) for name in PROPERTIES]
        np.testing.assert_allclose(ours.properties[number], expected, rtol=1e-12)
        assert ours.electronegativity[number] == pytest.approx(pymatgen.get_elemental_property(element, "X"))
    assert ours.imputed[2]
    assert not ours.imputed[26]


@st.composite
def crystals(draw):
    """Random cells, half of them with every site on a coarse grid, which makes the cells degenerate."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n_sites = draw(st.integers(1, 9))
    if draw(st.booleans()):
        coords = np.array(np.unravel_index(rng.choice(64, n_sites, replace=False), (4, 4, 4))).T / 4
        lattice = np.diag(rng.choice([4.0, 4.0, 8.0], 3))
        coords += rng.normal(0, draw(st.sampled_from([0, 1e-13, 1e-10, 1e-7])), coords.shape)
    else:
        coords = rng.random((n_sites, 3))
        lattice = np.tril(rng.uniform(-4, 4, (3, 3)), -1) + np.diag(rng.choice([2.5, 4, 6, 30], 3))
    return Structure(lattice, rng.choice(["O", "Fe", "Li", "Bi"], n_sites).tolist(), coords), rng


@given(crystals())
def test_cell_volumes_sum_to_the_lattice(example):
    assert_cells_fill(example[0])


@given(crystals())
def test_features_ignore_how_the_crystal_is_written(example):
    structure, rng = example
    matrix = structure.lattice.matrix
    species = np.array(structure.species)
    coords = structure.frac_coords
    order = rng.permutation(len(structure))
    shear = np.eye(3, dtype=int) + np.triu(rng.integers(-7, 8, (3, 3)), 1)
    original, *others = features(
        structure,
        Structure(Rotation.random(random_state=rng).apply(matrix.copy()), species, coords),
        Structure(-matrix, species, coords),
        Structure(matrix, species, coords + rng.normal(0, 3, 3)),
        Structure(matrix, species, coords + rng.integers(-5, 6, coords.shape)),
        Structure(matrix, species[order], coords[order]),
        Structure(shear @ matrix, species, structure.cart_coords, coords_are_cartesian=True),
        structure * rng.integers(1, 4, 3).tolist(),
    )
    for other in others:
        np.testing.assert_allclose(other, original, atol=1e-6, rtol=0)


def test_a_cell_may_have_any_number_of_faces():
    turns = np.arange(1500)
    height = 1 - (2 * turns + 1) / len(turns)
    ring = np.sqrt(1 - height**2) * np.exp(1j * turns * np.pi * (3 - 5**0.5))
    points = np.vstack([[0, 0, 0], 20 * np.column_stack([ring.real, ring.imag, height])])
    cage = Structure(Lattice.cubic(43), ["C"] * len(points), points, coords_are_cartesian=True)
    assert assert_cells_fill(cage).starts[1] == 1500


def test_faces_outgrow_the_first_guess():
    np.testing.assert_array_equal(faces_of(ROCK_SALT, faces_per_site=1).who, faces_of(ROCK_SALT).who)


@pytest.mark.parametrize("lengths", [(30, 30, 30), (2, 2, 5000), (5000, 5000, 2)])
def test_extreme_cells(lengths):
    structure = Structure(
        np.diag(lengths), ["H", "Cl"], [[0, 0, 0], [0.7, 0.6, 0.5]], coords_are_cartesian=True
    )
    assert_cells_fill(structure)
    assert np.isfinite(features(structure)).all()


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("lattice", [3, 0, 0, 0, 3, 0, 3, 3, 0], "collapsed"),
        ("lattice", [90, 0, 0, 0, 90, 0, 90, 90, 0.001], "collapsed"),
        ("lattice", [np.nan] * 9, "NaN"),
        ("lattice", [1e300] * 9, "longer than"),
        ("lattice", [3, 3, 3], "9 numbers"),
        ("lattice", None, "9 numbers"),
        ("frac_coords", [0, 0, 0, np.nan, 0, 0], "NaN"),
        ("frac_coords", [0.25, 0, 0, 1.25, -1, 0], "coincide"),
        ("frac_coords", [0, 0, 0], "3 numbers per site"),
        ("numbers", [], "no sites"),
        ("numbers", [8, 200], "not an element"),
        ("numbers", [1] * (MAX_SITES + 1), "more than 20,000 sites"),
    ],
)
def test_a_broken_structure_is_named_and_the_rest_go_on(alloys, column, value, reason):
    frame = alloys.head(5).copy()
    clean = al_workflows.featurize(frame)
    for name, cell in (
        {"numbers": [8, 26], "frac_coords": [0, 0, 0, 0.5, 0.5, 0.5]} | {column: value}
    ).items():
        frame.at[2, name] = cell
    for workspace in (None, "cache"):
        result = al_workflows.featurize(frame, workspace=workspace)
        assert result.equals(clean.drop(index=2))
        assert list(result.attrs["dropped"]) == [frame["material_id"][2]]
        assert reason in result.attrs["dropped"][frame["material_id"][2]]


def test_disorder_is_a_reason_and_oxidation_states_change_nothing():
    charged = ROCK_SALT.copy().add_oxidation_state_by_element({"Na": 1, "Cl": -1})
    mixed = ROCK_SALT.copy().replace_species({"Na": {"Na": 0.5, "K": 0.5}})
    result = al_workflows.featurize({"mixed": mixed, "charged": charged})
    assert "disordered" in result.attrs["dropped"]["mixed"]
    np.testing.assert_array_equal(result[list(LABELS)], features(ROCK_SALT))


def test_all_structures_may_fail():
    result = al_workflows.featurize([Structure(Lattice.cubic(0.1), ["H"], [[0, 0, 0]])])
    assert result.shape == (0, 274)


@pytest.mark.parametrize("featurizer", [DensityFeatures(["density", "vpa"]), ElementFraction()])
def test_a_matminer_featurizer_can_stand_in(featurizer):
    result = al_workflows.featurize([ROCK_SALT], featurizer=featurizer)
    argument = ROCK_SALT if isinstance(featurizer, DensityFeatures) else ROCK_SALT.composition
    assert result.iloc[0, 1:].tolist() == pytest.approx(featurizer.featurize(argument))
