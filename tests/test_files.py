import csv
import gzip
import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pandas as pd
import pytest
from jarvis.core.atoms import Atoms, pmg_to_atoms
from maggma.stores import MemoryStore
from monty.json import MontyEncoder, jsanitize
from pymatgen.core import Lattice, Structure
from pymatgen.io.cif import CifWriter
from small import replay

import al_workflows
from al_workflows import InputError
from al_workflows.evaluation.labels import read_targets
from al_workflows.sources import json_files
from al_workflows.sources.loading import load, read_labelled_ids

IDS, LABELS = ["007", "Mp-2", "x.1"], [-1.25, 0.0, 2.5]


@pytest.fixture
def structures(alloys):
    return list(load(alloys[:3]).materials.structures())


@pytest.fixture
def folder(structures):
    Path("cifs").mkdir()
    for name, structure in zip(IDS, structures, strict=True):
        structure.to(f"cifs/{name}.cif")
    return Path("cifs")


def features(data):
    return al_workflows.featurize(data).drop(columns="material_id").to_numpy()


def assert_holds(data, structures, ids=IDS):
    frame = al_workflows.convert(data, target="e_form")
    assert (frame["material_id"].tolist(), frame["e_form"].tolist()) == (ids, LABELS)
    np.testing.assert_allclose(features(frame), features(structures), atol=2e-4)


def frame_of(structures, name="structure"):
    return pd.DataFrame({"material_id": IDS, name: structures, "e_form": LABELS})


def as_atoms(structures):
    frames = [structure.to_ase_atoms() for structure in structures]
    for atoms, name, label in zip(frames, IDS, LABELS, strict=True):
        atoms.info = {"material_id": name, "e_form": label}
    return frames


def dicts(structures):
    return frame_of([structure.as_dict() for structure in structures])


def jarvis_records(structures, cartesian):
    records = []
    for name, label, structure in zip(IDS, LABELS, structures, strict=True):
        atoms = pmg_to_atoms(structure)
        place = {"coords": atoms.cart_coords, "cartesian": True} if cartesian else {}
        records.append(
            {
                "jid": name,
                "formation_energy_peratom": label,
                "atoms": jsanitize(atoms.to_dict() | place),
                "slme": float("nan"),
            }
        )
    return json.dumps(records, indent=1)


WRITERS = {
    "frames.extxyz": lambda path, s: ase.io.write(path, as_atoms(s)),
    "frames.xyz.gz": lambda path, s: ase.io.write(path, as_atoms(s)),
    "frames.traj": lambda path, s: ase.io.write(path, as_atoms(s)),
    "records.json": lambda path, s: dicts(s).to_json(path, orient="records"),
    "records.jsonl.gz": lambda path, s: dicts(s).to_json(path, orient="records", lines=True),
    "split.json.gz": lambda path, s: dicts(s).set_index("material_id").to_json(path, orient="split"),
    "columns.json": lambda path, s: dicts(s).to_json(path),
    "index.json.zip": lambda path, s: dicts(s).set_index("material_id").to_json(path, orient="index"),
    "table.json": lambda path, s: dicts(s).to_json(path, orient="table"),
    "fractional.json": lambda path, s: Path(path).write_text(jarvis_records(s, False)),
    "cartesian.JSON": lambda path, s: Path(path).write_text(jarvis_records(s, True)),
    "cif.csv.gz": lambda path, s: frame_of([each.to(fmt="cif") for each in s], "cif").to_csv(path),
    "cif.txt": lambda path, s: frame_of([each.to(fmt="cif") for each in s], "CIF").to_csv(
        path, sep=";", decimal=",", index=False
    ),
    "cif.parquet": lambda path, s: frame_of([each.to(fmt="cif") for each in s], "cif").to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_materials(structures, name, monkeypatch):
    monkeypatch.setattr(json_files, "_CHUNK", 300)
    WRITERS[name](name, structures)
    assert_holds(name, structures)


def test_lists_joined_in_one_file_are_all_read(structures):
    parts = (dicts(structures)[rows].to_json(orient="records") for rows in (slice(2), slice(2, 3)))
    Path("joined.json").write_text("\n".join(parts))
    assert_holds("joined.json", structures)


def test_a_zipped_folder_with_one_file(structures):
    Path("release").mkdir()
    dicts(structures).to_json("release/data.json", orient="records")
    assert_holds(shutil.make_archive("data.json", "zip", base_dir="release"), structures)


def test_an_ase_database_and_python_objects(structures):
    with ase.db.connect("rows.db") as database:
        for atoms in as_atoms(structures):
            database.write(atoms, e_form=atoms.info["e_form"])
    assert_holds("rows.db", structures, ["1", "2", "3"])
    store = MemoryStore(key="name")
    store.connect()
    store.update(dicts(structures).rename(columns={"material_id": "name"}).to_dict("records"))
    for data in (
        store,
        dicts(structures),
        frame_of(structures).set_index("material_id"),
        frame_of(list(map(pmg_to_atoms, structures)), "atoms"),
    ):
        assert_holds(data, structures)
    Path("bare.json").write_text(json.dumps(structures, cls=MontyEncoder))
    for data in ("bare.json", as_atoms(structures)):
        np.testing.assert_allclose(features(data), features(structures), atol=1e-8)


@pytest.mark.parametrize(
    "text",
    [
        "007,-1.25\nMp-2,0\nx.1,2.5\n",
        "\ufeffid,e_form\r\n007.cif,-1.25\r\nMp-2.cif,0\r\n\r\nx.1.cif,2.5",
        "Name;Formation_Energy_Per_Atom\n007;-1,25\n;\nMP-2;0\nX.1.CIF;2,5\n",
        "Energies of 2018;\n007;-1,25\nmp-2;0,0\nx.1;2,50\n",
        "My data, second try\n\nMaterial ID, target\n007, \u22121.25\nMp-2, 0\nx.1, 2.5\n007,\u22121.25\n",
        'sep=,\nfile,E_FORM,,\n007,"-1,25",,\nMp-2,0,,\nx.1,"2,5",,\n,,,\n',
        "note\te_form\tid\na, b\t-1.25\t007\n\t0\tMp-2\n\t2.5\tx.1\n",
        "007 -1.25\nMp-2  0\nx.1 2.5\n",
    ],
)
def test_label_tables_as_people_save_them(folder, structures, text):
    (folder / "id_prop.csv").write_bytes(text.encode())
    assert_holds(folder, structures)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("007,1\nMp-2,0\n007.cif,2\n", "share a material_id but differ: 007 .line 1, 3 of id_prop.csv"),
        ("id,e_form\n007,-1,25\nMp-2,0,5\n", "more cells than its header.*line 2 of"),
        ('id,e_form\n\n007,"1,250"\nMp-2,3\n', "not a number: '1,250' for 007 .line 3 of"),
        ("id,band_gap\n007,1.5\n", "unknown target 'e_form'.*band_gap"),
        ("007,1.5,2\nMp-2,0,1\n", "label_1, label_2"),
        ("007,1\n,2\n", "a row with no id .line 2 of"),
        ("\n", "is empty"),
    ],
)
def test_an_ambiguous_label_table_names_the_cause(folder, text, message):
    (folder / "id_prop.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load(folder, target="e_form")


def test_bad_structures_are_skipped_named_and_counted(folder, structures, alw):
    mixed = Structure(Lattice.cubic(3), [{"Cu": 0.5, "Au": 0.5}], [[0, 0, 0]])
    texts = {
        "mixed.cif": mixed.to(fmt="cif"),
        "empty.cif": "",
        "cut.cif": structures[0].to(fmt="cif")[:-12],
        "POSCAR-unnamed": "made\n1\n3 0 0\n0 3 0\n0 0 3\n1\ndirect\n0 0 0\n",
        "huge.vasp": "made\n1\n3 0 0\n0 3 0\n0 0 3\nCu\n4000000000\ndirect\n0 0 0\n",
        "molecule.xyz": "1\n\nH 0 0 0\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    (folder / "id_prop.csv").write_text("007,1\n../x,2\n")
    code, _, err = alw("featurize", folder, "-o", "features.csv")
    assert (code, pd.read_csv("features.csv", dtype=str)["material_id"].tolist()) == (0, IDS)
    dropped = pd.read_csv("features.csv.dropped.csv", index_col=0)["reason"]
    expected = {
        "../x": "no structure file",
        "mixed": "disordered",
        "empty": "no sites",
        "cut": "cannot be read",
        "POSCAR-unnamed": "name its elements",
        "huge": "20,000",
        "molecule": "periodic",
    }
    assert all(words in dropped[name] for name, words in expected.items())
    assert "Listed the 7 left out" in err


@pytest.mark.parametrize(
    ("group", "lattice", "sites"),
    [
        ("P6_3/mmc", Lattice.hexagonal(3.2, 5.2), [[1 / 3, 2 / 3, 0.25], [0, 0, 0]]),
        ("Fd-3m", Lattice.cubic(7), [[0, 0, 0], [0.125] * 3]),
        ("P2_1/c", Lattice.monoclinic(5, 6, 7, 100), [[0.1, 0.2, 0.3], [0, 0, 0]]),
    ],
)
def test_symmetry_in_a_cif_is_expanded_and_oxidation_states_change_nothing(group, lattice, sites):
    plain = Structure.from_spacegroup(group, lattice, ["Fe", "O"], sites)
    charged = plain.copy().add_oxidation_state_by_element({"Fe": 3, "O": -2})
    Path("short.cif").write_text(str(CifWriter(charged, symprec=0.01, significant_figures=4)))
    Path("charged.json").write_text(charged.to_json())
    for data in ("short.cif", "charged.json", [charged]):
        np.testing.assert_allclose(features(data), features([plain]), atol=1e-6)


def test_missing_labels_and_a_gap_of_zero(structures):
    values = ["na", None, float("nan"), 0, -5, "1.2"]
    atoms = jsanitize(pmg_to_atoms(structures[0]).to_dict())
    Path("a.json").write_text(
        json.dumps(
            [
                {"jid": n, "atoms": atoms, "optb88vdw_bandgap": v, "bulk_modulus_kv": v}
                for n, v in enumerate(values)
            ]
        )
    )
    table = load("a.json").materials.table
    assert (read_targets(table, "band_gap").reasons == "").tolist() == [False, False, False, True, True, True]
    assert (read_targets(table, "bulk_modulus_kv").reasons == "").tolist() == [False] * 5 + [True]


NATIVE = {
    "cgcnn_cif_folder": (30, "e_form"),
    "alignn_poscar_folder": (30, "e_form"),
    "oqmd/rest_formationenergy_records_200.json": (200, "e_form"),
    "oqmd/qmpy_rester_optimade_query_0.json": (None, None),
    "oqmd/qmpy_rester_oqmdapi_query_0.json": (5, None),
    "mp/mp_api_dataframe_split_11.json": (11, "e_form"),
    "mp/matcalc_elasticity_30.json": (30, "bulk_modulus"),
    "matminer/matbench_phonons_30.json.gz": (30, "last phdos peak"),
    "jarvis/dft_3d_one_record_transcribed.json": (1, "band_gap"),
}


@pytest.mark.filterwarnings("ignore:Issues encountered while parsing CIF")
@pytest.mark.parametrize("name", NATIVE)
def test_real_files_load(real_data, name):
    (size, target), path = NATIVE[name], real_data / "native" / name
    frame = al_workflows.convert(path, target=target)
    assert len(frame) == len(features(frame)) == (size or len(json.loads(path.read_text())))
    assert target is None or frame[target].notna().all()
    if path.is_dir():
        files = [next(path.glob(f"{name}.*")) for name in frame["material_id"]]
        np.testing.assert_allclose(
            features(frame), features(map(Structure.from_file, files)), atol=1e-3, rtol=1e-3
        )


def test_a_real_file_whose_frames_share_ids_is_refused(real_data):
    with pytest.raises(InputError, match="share a material_id but differ: 15607"):
        load(real_data / "native/jarvis/alignn_id_prop_10.json")


@pytest.mark.parametrize("output", ["out.extxyz", "out.parquet", "out.jsonl", "out"])
def test_a_subset_reads_back_with_its_ids_as_text(structures, output):
    ids = ["../x", "=1+1", '-a "b" \\c']
    al_workflows.convert(frame_of(structures).assign(material_id=ids), output=output)
    assert_holds(output, structures, ids)
    assert {path.name for path in Path().iterdir()} == {output, "no-store.yaml"}


def test_alignns_trainer_can_read_an_exported_folder(alloys, alw, alloys_file):
    for _ in range(2):
        assert (
            alw(
                "prune",
                alloys_file,
                "--target",
                "bulk_modulus",
                "--strategy",
                "random",
                "--keep",
                0.02,
                "-o",
                "kept",
            )[0]
            == 0
        )
    labels = alloys.set_index("material_id")["bulk_modulus"]
    with Path("kept/id_prop.csv").open() as file:
        rows = list(csv.reader(file))
    assert len(rows) == 8
    for name, value in rows:
        assert (Atoms.from_poscar(f"kept/{name}").num_atoms > 1, float(value)) == (
            True,
            labels[Path(name).stem],
        )
    Path("kept/mine.txt").touch()
    with pytest.raises(InputError, match=r"holds other files \(mine.txt\)"):
        al_workflows.convert(alloys, output="kept")


def test_a_pickle_is_opened_only_on_request(structures):
    frame_of(structures).to_pickle("frame.pkl")
    with pytest.raises(InputError, match=r"alw convert frame\.pkl --allow-pickle"):
        load("frame.pkl")
    assert len(al_workflows.convert("frame.pkl", allow_pickle=True)) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'[{"jid": 1}, {"ji', "cut short"),
        ("a.json", b"[1, 2]", "a record is a int"),
        ("a.json.gz", gzip.compress(b"[{}]", mtime=0)[:-6], "cannot be read"),
        ("a.csv", "id,cif".encode("utf-16"), "UTF-8"),
        ("a.xyz", b"hello\n", "number of atoms"),
        ("a.db", b"hello" * 99, "cannot be read by ASE"),
        ("a.xlsx", b"PK", "save its sheet as CSV"),
    ],
)
def test_a_broken_file_names_its_fault(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(name)


def test_a_file_that_unpacks_without_end_is_refused_within_a_memory_cap():
    Path("bomb.json.gz").write_bytes(gzip.compress(b" " * 2**24) * 300)
    ended = subprocess.run(
        [sys.executable, "-m", "al_workflows", "convert", "bomb.json.gz", "-o", "a.csv"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert "unpacks to more than" in ended.stderr


def test_diff_and_a_chain_of_three_releases(alloys, alw):
    later = alloys[10:].assign(e_form=alloys["e_form"].mask(alloys.index == 20, 1.0))
    for name, frame in {"a": alloys[:150], "b": alloys[:250], "c": later}.items():
        frame.to_parquet(f"{name}.parquet")
    assert alw("diff", "b.parquet", "c.parquet")[1] == "150 added, 10 removed, 0 renamed, 1 relabelled\n"
    study = replay("a.parquet", new=["b.parquet", "c.parquet"], strategies=["random"])
    assert [(run.name, run.split.n_ood_test) for run in study.runs] == [("run-1-b", 100), ("run-2-c", 150)]


@pytest.mark.parametrize("title", ["My results,\n,\n", "sep=,\n"])
@pytest.mark.parametrize("first", ["", "inf", "1.5"])
def test_a_padded_title_is_no_material_and_an_odd_first_label_is_no_header(title, first):
    Path("labels.csv").write_text(f"{title}a,{first}\nb,2\nc,3\n")
    table = read_labelled_ids("labels.csv", "e_form")
    assert (table["material_id"].to_pylist(), table["e_form"].to_pylist()[1:]) == (["a", "b", "c"], [2, 3])
