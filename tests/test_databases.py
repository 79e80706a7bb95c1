import gzip
import io
import json
import re
import zipfile
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from jarvis.core.atoms import pmg_to_atoms
from jarvis.db.figshare import get_db_info
from matminer.datasets.utils import _load_dataset_dict
from monty.json import jsanitize
from servers import Web
from small import ROOT, replay

import al_workflows
from al_workflows import InputError
from al_workflows.sources.databases.catalog import RELEASES
from al_workflows.sources.loading import load
from al_workflows.sources.names import mp_id

KEY = "k" * 16 + "0123456789abcdef"


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": staticmethod(lambda _: None)}))
    with Web() as server:
        for name, release in RELEASES.items():
            if release.url.startswith("http"):
                monkeypatch.setitem(RELEASES, name, replace(release, url=f"{server.url}/{name}"))
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server
        server.shutdown()


@pytest.fixture
def structures(alloys):
    return list(load(alloys[:6]).materials.structures())


def expect_rows(name, rows, **more):
    RELEASES[name] = replace(RELEASES[name], rows=range(rows, rows + 1), **more)


def zipped(records):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.json", json.dumps(records))
    return buffer.getvalue()


def lines(records):
    return gzip.compress("\n".join(json.dumps(jsanitize(record)) for record in records).encode())


def as_jarvis(frame):
    return [
        {
            "jid": name,
            "atoms": jsanitize(pmg_to_atoms(structure).to_dict()),
            "formation_energy_peratom": e_form,
            "mbj_bandgap": 9.0,
            "optb88vdw_bandgap": 0.0,
            "bulk_modulus_kv": "na",
        }
        for name, e_form, structure in zip(
            frame["material_id"], frame["e_form"], load(frame).materials.structures(), strict=True
        )
    ]


def assert_same_crystals(frame, structures):
    ours, theirs = (al_workflows.featurize(given).iloc[:, 1:].to_numpy() for given in (frame, structures))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def cached_files():
    return [path.name for path in Path("alw_cache").rglob("*") if path.is_file()]


def test_each_name_is_a_file_that_its_publisher_lists():
    listed = {url: f"{member}.zip" for url, member, *_ in get_db_info().values()}
    matminer = _load_dataset_dict()["jarvis_dft_3d"]
    for name, release in RELEASES.items():
        if name == "jarvis-2018-07-07":
            assert (release.url, release.checksum, *release.rows) == (
                matminer["url"],
                matminer["hash"],
                matminer["num_entries"],
            )
        elif "figshare" in release.url:
            assert (listed[release.url], release.checksum) == (release.file, None)


def test_datasets_says_what_stands_in(alw):
    code, out, _ = alw("datasets")
    assert code == 0
    assert all(word in out for word in (*RELEASES, "CC BY 4.0", "stands in", "Jain et al."))
    assert "jdft_3d-8-18-2021.json" in alw("datasets", "jarvis18")[1]
    assert {row["name"]: row["title"] for row in json.loads(alw("datasets", "--json")[1])}[
        "oqmd21"
    ] == "OQMD v1.5"


def test_the_papers_study_by_name_converts_each_release_once(web, alloys, alw):
    web.answer = lambda path, _: zipped(as_jarvis(alloys[: 150 if path == "/jarvis18" else 200]))
    expect_rows("jarvis18", 150)
    expect_rows("jarvis22", 200)
    web.faults = {0: 403, 1: "page", 2: "half", 4: 502, 5: "cut"}
    command = "replay jarvis18 --new jarvis22 --target e_form --strategies random --models xgb-tiny --json"
    code, out, err = alw(*command.split())
    assert (code, json.loads(out)["split"]["n_ood_test"], json.loads(out)["source"]) == (0, 50, "jarvis22")
    assert "file of 2021-08-18" in err
    row = al_workflows.convert("JARVIS22").iloc[0]
    assert (row["band_gap"], row["recipe"], np.isnan(row["bulk_modulus"])) == (0, "vasp-jarvis", True)
    assert len(web.requests) == 7


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (502, "answered 502"),
        ("page", "not a zip"),
        ("cut", "cut"),
        ("half", "not a zip"),
        (None, "has 3 records"),
    ],
)
def test_a_bad_download_is_not_kept_and_can_be_supplied_by_hand(web, alloys, fault, cause):
    web.answer, web.faults = lambda *_: zipped(as_jarvis(alloys[:3])), {"always": fault}
    expect_rows("mp18", 4)
    with pytest.raises(InputError, match=f"{cause}.*fetch {web.url}/mp18 yourself") as refused:
        load("mp18")
    assert not cached_files()
    Path(str(refused.value).split("save it as ")[1]).write_bytes(zipped(as_jarvis(alloys[:4])))
    assert len(load("mp18").materials) == 4


def test_the_cache_of_jarvis_tools_is_read_only_if_it_is_sound(web, alloys):
    web.answer = lambda *_: zipped(as_jarvis(alloys[:3]))
    (theirs := Path("atomgptlab_cache/jarvis_data")).mkdir(parents=True)
    for name, content, requests in [("jarvis18", web.answer(), 0), ("jarvis22", b"<html>", 1)]:
        expect_rows(name, 3)
        (theirs / RELEASES[name].file).write_bytes(content)
        assert (len(load(name).materials), len(web.requests)) == (3, requests)
        assert (theirs / RELEASES[name].file).read_bytes() == content


def test_a_published_checksum_is_held_to(web, structures):
    table = {
        "index": [0],
        "columns": ["jid", "mpid", "structure", "gap opt", "bulk modulus"],
        "data": [["JVASP-1", "mp-9", structures[0].as_dict(), 1.5, 30]],
    }
    content = lines([table])
    web.answer = lambda *_: content
    expect_rows("jarvis-2018-07-07", 1)
    with pytest.raises(InputError, match="published checksum"):
        load("jarvis-2018-07-07")
    expect_rows("jarvis-2018-07-07", 1, checksum=sha256(content).hexdigest())
    assert al_workflows.convert("jarvis-2018-07-07").loc[
        0, ["material_id", "band_gap", "bulk_modulus"]
    ].tolist() == ["JVASP-1", 1.5, 30]


def test_featurized_snapshots_serve_all_but_alignn_and_dft(web, alloys):
    frame = (
        alloys[["formula", "e_form"]]
        .join(al_workflows.featurize(alloys))
        .rename(columns={"material_id": "jid"})
    )
    pickled = io.BytesIO()
    frame.set_index("jid").to_pickle(pickled)
    web.answer = lambda path, _: pickled.getvalue() if "oqmd" in path else lines(frame.to_dict("records"))

    by_features = replay("jarvis22-featurized", split="chemsys")
    by_structures = replay(alloys, name="whole", split="chemsys")
    assert by_features.curves["rmse"].equals(by_structures.curves["rmse"])
    al_workflows.prune(
        "jarvis22-featurized", target="e_form", keep=0.3, strategy="random", output="kept.parquet"
    )
    model = al_workflows.train("kept.parquet", target="e_form")
    assert al_workflows.predict(model, frame).equals(al_workflows.predict(model, alloys))
    assert len(al_workflows.select("kept.parquet", candidates=alloys, target="e_form", n=3)) == 3
    for refused in (
        lambda: al_workflows.train("kept.parquet", target="e_form", model="alignn"),
        lambda: al_workflows.label("kept.parquet", recipe="emt"),
        lambda: al_workflows.predict(al_workflows.train(alloys[:10], target="e_form"), frame),
    ):
        with pytest.raises(InputError, match="needs structures"):
            refused()

    with pytest.raises(InputError, match="--allow-pickle"):
        load("oqmd21-featurized")
    assert len(web.requests) == 1
    al_workflows.convert("oqmd21-featurized", allow_pickle=True)
    assert load("oqmd21-featurized").materials.ids.tolist() == alloys["material_id"].tolist()


def summaries(structures):
    changes = [
        {"material_id": "mp-aaaaalxf", "bulk_modulus": {"voigt": 110.0, "reuss": 90.0, "vrh": 100.0}},
        {"material_id": "mp-8016", "task_ids": ["mp-8016", "mvc-16085"]},
        {"material_id": "mp-7"},
        {"material_id": "mp-8", "deprecated": True},
        {"material_id": "mp-9", "builder_meta": {"batch_id": "gnome_r2scan_statics"}},
        {"material_id": "mp-10", "builder_meta": {"license": "BY-NC"}},
    ]
    usual = {
        "formation_energy_per_atom": -1.0,
        "band_gap": 0.0,
        "bulk_modulus": None,
        "task_ids": [],
        "deprecated": False,
    }
    return [
        usual | {"structure": structure.as_dict()} | own
        for structure, own in zip(structures, changes, strict=True)
    ]


THERMO = [
    {"material_id": name, "thermo_type": kind, "formation_energy_per_atom": energy}
    for name in ("mp-aaaaalxf", "mp-8016", "mp-7")
    for kind, energy in (("GGA_GGA+U", -2.0), ("r2SCAN", -3.0))
]


def assert_is_mp(frame, structures, e_form):
    assert frame["material_id"].tolist() == ["mp-8039", "mp-8016", "mp-7"]
    assert (frame["e_form"].tolist(), frame.loc[0, "bulk_modulus"]) == ([e_form] * 3, 100)
    assert_same_crystals(frame, structures[:3])


@pytest.mark.parametrize(("name", "e_form"), [("mp21", -1), ("mp25", -2)])
def test_an_mp_snapshot_from_its_bucket(web, structures, name, e_form):
    docs = summaries(structures)
    files = {
        "summary/n=1/a.jsonl.gz": lines(docs[:1]),
        "summary/n=2/b.jsonl.gz": lines(docs[1:]),
        "summary/manifest.jsonl.gz": b"",
        "thermo/t.jsonl.gz": lines(THERMO),
    }

    def bucket(path, query):
        if "prefix" not in query:
            return files[path.split("/", 4)[4]]
        folder, collection, _ = query["prefix"].rsplit("/", 2)
        keys = [key for key in files if key.startswith(collection)]
        place = int(query.get("continuation-token", 0))
        more = (
            f"<IsTruncated>true</IsTruncated><NextContinuationToken>{place + 1}</NextContinuationToken>"
            * (place + 1 < len(keys))
        )
        entry = (
            f"<Contents><Key>{folder}/{keys[place]}</Key><Size>{len(files[keys[place]])}</Size></Contents>"
        )
        return f"<ListBucketResult>{more}{entry}</ListBucketResult>".encode()

    web.answer, web.faults = bucket, {3: "page", 4: "cut", 5: 502} if name == "mp21" else {}
    assert_is_mp(al_workflows.convert(name), structures, e_form)
    assert not any("Authorization" in headers for _, headers in web.requests)

    Path("old.csv").write_text("material_id,e_form\nmp-8039,-1\nmvc-16085,-1.5\nmp-8,0\n")
    changes = al_workflows.diff("old.csv", name)
    assert changes[changes["change"] != "relabelled"][["material_id", "change"]].values.tolist() == [
        ["mp-7", "added"],
        ["mp-8", "removed"],
        ["mp-8016", "renamed"],
    ]
    assert changes[changes["change"] == "relabelled"]["old_value"].tolist() == [-1, -1.5][e_form == -1 :]


def test_a_snapshot_with_a_missing_file_is_refused(web):
    listing = b"<ListBucketResult><Contents><Key>a.jsonl.gz</Key><Size>9</Size></Contents></ListBucketResult>"
    web.answer = lambda _, query: listing if "prefix" in query else b"short"
    with pytest.raises(InputError, match="5 of 9 bytes"):
        load("mp22")
    assert not cached_files()


@pytest.fixture
def live_mp(web, structures, monkeypatch):
    from mp_api.client.core.settings import MAPI_CLIENT_SETTINGS

    def api(path, query):
        if path == "/heartbeat":
            return {"db_version": "2026.04.13", "version": "0.87.3", "access_controlled_batch_ids": []}
        docs = (
            summaries(structures)
            if "summary" in path
            else [doc for doc in THERMO if doc["thermo_type"] == query["thermo_types"]]
        )
        first = int(query.get("_skip", 0))
        return {
            "data": jsanitize(docs[first : first + min(int(query.get("_limit", 10)), web.page)]),
            "meta": {"total_doc": len(docs)},
        }

    web.answer, web.page = api, 1000
    monkeypatch.setattr(MAPI_CLIENT_SETTINGS, "ENDPOINT", f"{web.url}/")
    monkeypatch.setenv("MP_API_KEY", KEY)
    return web


def test_live_mp_is_named_by_its_version_and_its_key_goes_nowhere(live_mp, structures, alw):
    live_mp.faults = {4: 502}
    code, out, err = alw("featurize", "mp-api", "-o", "features.csv")
    assert code == 0, err
    assert_is_mp(al_workflows.convert("mp-api"), structures, -2)
    assert load("mp-api").name == "mp-2026.04.13"
    assert any(headers.get("x-api-key") == KEY for _, headers in live_mp.requests)
    assert KEY not in out + err
    assert not any(KEY.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize("fault", ["page", "cut", 401, "short page"])
def test_live_mp_is_whole_or_refused(live_mp, alw, fault):
    live_mp.page, live_mp.faults = (
        (2, {}) if fault == "short page" else (1000, dict.fromkeys(range(4, 99), fault))
    )
    code, out, err = alw("convert", "mp-api", "-o", "mp.parquet")
    assert (code, cached_files()) == (1, [])
    assert "Materials Project" in err
    assert len(live_mp.requests) > 4
    assert KEY not in out + err


def test_mp_ids_are_spelt_as_emmet_spells_them():
    from emmet.core.mpid import AlphaID

    for number in (1, 149, 8039, 3_347_529):
        letters = str(AlphaID(number, padlen=8, prefix="mp"))
        assert mp_id(letters) == mp_id(letters[3:]) == mp_id(f"mp-{number}") == f"mp-{number}"
    assert mp_id("mp-zzzzz") == "mp-aaazzzzz"


def test_renamed_materials_stay_out_of_the_ood_set(alloys):
    new = alloys.assign(material_id=[f"mp-{n}" for n in range(8000, 8400)], task_ids=[["x"]] * 400)
    new.at[350, "task_ids"] = ["mp-8350", "mvc-16085"]
    old = [*new["material_id"][100:300], "mp-aaaaalxf", "mvc-16085"]
    assert replay(new, old_ids=old, strategies=["random"]).run.split.n_ood_test == 400 - 202


@pytest.fixture
def optimade(web, structures):
    records = [
        {
            "id": number,
            "type": "structures",
            "attributes": {
                "_oqmd_entry_id": 100 + min(number, 4),
                "_oqmd_delta_e": -number / 10,
                "_oqmd_band_gap": 0,
                "lattice_vectors": structure.lattice.matrix.tolist(),
                "cartesian_site_positions": None if number == 0 else structure.cart_coords.tolist(),
                "species_at_sites": [site.specie.symbol for site in structure],
            },
        }
        for number, structure in enumerate(structures)
    ]

    def page(_, query):
        first = int(query.get("page_offset", 0))
        following = f"{web.url}/structures?page_offset={first + 2}" if first + 2 < web.served else None
        meta = {"data_returned": 6, "more_data_available": True}
        return {"data": records[max(first - 1, 0) : first + 2], "links": {"next": following}, "meta": meta}

    web.answer, web.served = page, 6
    return web


def test_optimade_pages_end_at_the_last_link(optimade, structures):
    optimade.faults = {1: 502, 2: "page", 3: "cut"}
    frame = al_workflows.convert("oqmd-optimade")
    assert (frame["material_id"].tolist(), frame["e_form"].tolist()) == (
        ["101", "102", "103", "104"],
        [-0.1, -0.2, -0.3, -0.5],
    )
    assert list(frame.attrs["dropped"]) == ["100"]
    assert_same_crystals(frame, [*structures[1:4], structures[5]])
    assert len(optimade.requests) == 6


@pytest.mark.parametrize(
    ("faults", "served", "message"),
    [({}, 4, "after 4 of 6"), (dict.fromkeys(range(1, 9), 502), 6, "after 2 .*502")],
)
def test_part_of_an_optimade_query_is_refused(optimade, faults, served, message):
    optimade.faults, optimade.served = faults, served
    with pytest.raises(InputError, match=message):
        load(f"{optimade.url}/structures?filter=nelements=2")
    assert not cached_files()


def dump(structures, between="),("):
    def table(name, columns, rows):
        names = ",\n".join(f"  `{column}` double DEFAULT NULL" for column in columns.split())
        values = [
            ",".join("NULL" if v is None else f"'{v}'" if isinstance(v, str) else repr(v) for v in row)
            for row in rows
        ]
        inserts = "".join(
            f"INSERT INTO `{name}` VALUES ({between.join(values[i : i + 7])});\n"
            for i in range(0, len(values), 7)
        )
        return (
            f"CREATE TABLE `{name}` (\n{names},\n  KEY `k` (`id`)\n) ENGINE=InnoDB;\nLOCK TABLES "
            f"`{name}` WRITE;\n{inserts}UNLOCK TABLES;\n"
        )

    sites = [
        (50 + n, site.specie.symbol, *site.frac_coords.tolist(), 1)
        for n, s in enumerate(structures)
        for site in s
    ]
    awkward = "{\\'a\\': \\\"é\\\"),(1,2);\\n\\\\"
    return "".join(
        [
            table(
                "atoms",
                "id structure_id element_id x y z occupancy",
                [(n, *site) for n, site in enumerate(sites[:-1])],
            ),
            table(
                "calculations",
                "id settings label band_gap converged input_id output_id",
                [(10 + n, awkward, "static", n or None, int(n != 2), 99, 50 + n) for n in range(6)],
            ),
            table("dos", "id data", [(1, "INSERT INTO `atoms` VALUES (1);" * 200_000)]),
            table("entries", "id duplicate_of_id", [(1, 1), (2, None), (3, 3), (4, 1), (5, 5)]),
            table(
                "formation_energies",
                "id entry_id calculation_id fit_id delta_e",
                [
                    (1, 1, 10, "standard", -0.5),
                    (2, 1, 10, "nothing", -9),
                    (3, 2, 13, "standard", 0.2),
                    (4, 2, 11, "standard", 0.1),
                    (5, 3, 12, "standard", 0),
                    (6, 4, 14, "standard", 0),
                    (7, 5, 15, "standard", 0),
                ],
            ),
            table(
                "structures",
                "id z1 z2 z3 x1 x2 x3 y1 y2 y3 natoms",
                [
                    (50 + n, *s.lattice.matrix[[2, 0, 1]].ravel().tolist(), len(s))
                    for n, s in enumerate(structures)
                ],
            ),
        ]
    ).encode("latin-1")


@pytest.mark.parametrize("between", ["),(", "),\n("])
def test_an_oqmd_dump(web, structures, between):
    web.answer = lambda *_: gzip.compress(dump(structures, between))
    web.faults = {0: "page", 1: "half", 2: 502}
    frame = al_workflows.convert("oqmd21")
    assert frame[["material_id", "e_form"]].values.tolist() == [["1", -0.5], ["2", 0.1]]
    np.testing.assert_array_equal(frame["band_gap"], [np.nan, 1])
    assert frame.attrs["dropped"] == {"5": "the dump lacks some of its atoms"}
    assert_same_crystals(frame, structures[:2])


@pytest.mark.parametrize(
    ("end", "message"),
    [(b"CREATE TABLE `structures`", "no table structures"), (b"UNLOCK", "cut short"), (b",(5", "cut short")],
)
def test_a_cut_dump_is_refused(structures, end, message):
    Path("oqmd.sql").write_bytes(dump(structures).rpartition(end)[0])
    with pytest.raises(InputError, match=message):
        load("oqmd.sql")


def test_there_is_a_study_for_each_of_the_papers_databases():
    named = {
        name
        for path in (ROOT / "configs").glob("*.yaml")
        for name in re.findall(r"^(?:data|new): (\w+)$", path.read_text(), re.M)
    }
    assert {"jarvis18", "jarvis22", "mp18", "mp21", "oqmd14", "oqmd21"} <= named
