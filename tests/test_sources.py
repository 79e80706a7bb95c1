import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pymatgen.core import Composition

from al_workflows import InputError
from al_workflows.sources import records
from al_workflows.sources.export import write_table
from al_workflows.sources.loading import load, load_ids
from al_workflows.sources.names import match_old_ids


def content(source):
    return list(source.materials.ids), source.materials.structure_hashes.to_pylist()


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.rename(columns=lambda name: f" {name.upper()}"),
        lambda frame: frame.set_index("material_id"),
        lambda frame: frame.iloc[:, ::-1],
        lambda frame: frame.assign(material_id=frame["material_id"] + " "),
        lambda frame: frame.assign(material_id=frame["material_id"].astype("category")),
        lambda frame: frame.assign(lattice=[row.reshape(3, 3).tolist() for row in frame["lattice"]]),
        lambda frame: frame.assign(numbers=[row.astype(np.uint8) for row in frame["numbers"]]),
        lambda frame: frame.assign(e_form=["na", *frame["e_form"][1:].astype(str)]),
        lambda frame: frame.reindex([999, *frame.index]),
        lambda frame: pd.concat([frame, frame.head(3)]),
    ],
)
def test_a_table_saved_another_way_reads_the_same(alloys, change):
    change(alloys).to_parquet("changed.parquet")
    for given in ("changed.parquet", change(alloys)):
        assert content(load(given, target="E_form")) == content(load(alloys))


def test_a_folder_of_parquet_files_and_a_column_of_structures(alloys):
    Path("parts").mkdir()
    alloys[:100].to_parquet("parts/0.parquet", index=False)
    alloys[100:].to_parquet("parts/1.parquet", index=False)
    assert content(load("parts")) == content(load(alloys))

    structures = list(load(alloys).materials.structures())
    materials = load(pd.DataFrame({"structure": structures, "y": 1.0})).materials
    assert list(map(Composition, materials.compositions())) == list(map(Composition, alloys["formula"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="lattice"), "no lattice column"),
        (lambda frame: frame.drop(columns="material_id"), "no material_id column"),
        (lambda frame: frame.assign(lattice="cubic"), "lattice column .* not lists of numbers"),
        (lambda frame: frame.head(0), "holds no materials"),
        (lambda frame: pd.concat([frame, frame.head(1).assign(e_form=9.0)]), "differ: emt-1700"),
        (
            lambda frame: frame.assign(material_id=[None, *frame["material_id"][1:]]),
            "no material_id, in rows 1",
        ),
        (lambda frame: frame.assign(e_form="1,5"), "not a number: '1,5'"),
        (lambda frame: frame.assign(E_FORM=1.0), "more than one column is named e_form"),
    ],
)
def test_a_bad_table_names_its_fault(alloys, change, message):
    change(alloys).to_parquet("bad.parquet")
    with pytest.raises(InputError, match=message):
        load("bad.parquet", target="e_form")


def test_too_many_rows_are_refused(alloys_file, monkeypatch):
    monkeypatch.setattr(records, "MAX_MATERIALS", 399)
    with pytest.raises(InputError, match="400 rows; the limit is 399"):
        load(alloys_file)


@pytest.mark.parametrize(
    "text",
    [
        "material_id,e_form\nmp-1,0.5\nmp-2,1\n",
        "\ufeffMaterial ID;e_form\r\nmp-1;0,5\r\n;\r\n\r\nmp-2;1\r\n",
        "Old release, 2018\n\ne_form\tmaterial_id\n0.5\tmp-1\n1\t mp-2 \n",
        ',id,material_id\n0,7,"mp-1"\n1,8,"mp-2"\n',
        "mp-1\nmp-2\nmp-1",
        "mp-1;0,5;1,5\nmp-2;1,0;2,5\n",
        "material_id e_form\nmp-1  0.5\nmp-2  1\n",
    ],
)
def test_id_files_as_people_save_them(text):
    Path("ids.csv").write_bytes(text.encode())
    Path("ids.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert load_ids("ids.csv") == load_ids("ids.csv.gz") == ["mp-1", "mp-2"]


def test_old_ids_match_in_any_case_unless_case_tells_them_apart():
    is_old, gone = match_old_ids(["MP-1", "Co", "mp-9"], ["mp-1", "mp-2", "Co", "CO"])
    assert (is_old.tolist(), gone) == ([True, False, True, False], ["mp-9"])
    with pytest.raises(InputError, match=r"none of the old ids \(JVASP-1\)"):
        match_old_ids(["JVASP-1"], ["mp-1"])


def test_text_stays_text_in_a_spreadsheet():
    ids = ["=1+1", "@x", "../x", "a,b"]
    write_table(pd.DataFrame({"material_id": ids, "=y": -1.5}), "out.csv")
    assert Path("out.csv").read_text().splitlines()[:2] == ["material_id,'=y", "'=1+1,-1.5"]
    assert load_ids("out.csv") == sorted(ids)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.CSV", pd.read_csv),
        ("a.csv.gz", pd.read_csv),
        ("a.tsv", pd.read_table),
        ("a.parquet", pd.read_parquet),
        ("a.json", pd.read_json),
        ("a.jsonl", lambda name: pd.read_json(name, lines=True)),
    ],
)
def test_the_extension_picks_the_format(name, read):
    frame = pd.DataFrame({"material_id": ["a", "b"], "e_form": [0.123456789012, -2.5]})
    write_table(frame, name)
    pd.testing.assert_frame_equal(read(name), frame, atol=1e-14, rtol=0)
