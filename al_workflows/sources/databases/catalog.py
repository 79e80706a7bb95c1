"""The releases that have names. Each name stands for one fixed file or snapshot."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

_DEMO = Path(__file__).parents[1] / "demo"
DEMO_FILES = {"demo": _DEMO / "new.parquet", "demo-old": _DEMO / "old_ids.csv"}
DEMO_NOTE = "The demo's labels are from the EMT potential, not from DFT."


class Credit(NamedTuple):
    """Whose data it is."""

    licence: str
    citation: str


JARVIS = Credit("see the figshare record", "Choudhary et al., npj Comput. Mater. 6, 173 (2020)")
MP = Credit("CC BY 4.0", "Jain et al., APL Mater. 1, 011002 (2013)")
OQMD = Credit("CC BY 4.0", "Saal et al., JOM 65, 1501 (2013)")
PAPER = Credit("see the Zenodo record", "Li et al., Nat. Commun. 14, 7283 (2023), and the database")


@dataclass(frozen=True)
class Release:
    """Where a release comes from, and what is known of it."""

    title: str
    credit: Credit
    url: str
    file: str = ""
    """What its download is saved as; the extensions pick the reader."""
    reader: Literal["file", "mp-snapshot", "mp-api", "optimade"] = "file"
    size: str = "not published"
    rows: range | None = None
    """How many records the file may have."""
    checksum: str | None = None
    """Only where its publisher gives one."""
    recipe: str | None = None
    """How its labels were calculated."""
    note: str = ""
    renames: dict[str, str] = field(default_factory=dict)


def _figshare(title: str, credit: Credit, number: int, member: str, rows: int, **more: object) -> Release:
    """Describe a file of jarvis-tools' list, which gives some sizes only to the nearest thousand."""
    exact = rows % 1000 != 0
    return Release(
        title,
        credit,
        f"https://ndownloader.figshare.com/files/{number}",
        member if member.endswith(".gz") else f"{member}.zip",
        size=f"{'' if exact else 'about '}{rows:,} materials",
        rows=range(rows, rows + 1) if exact else range(int(0.97 * rows), int(1.03 * rows)),
        **more,  # type: ignore[arg-type]
    )


def _mp(date: str, note: str = "") -> Release:
    url = f"s3://materialsproject-build/collections/{date}"
    return Release(f"Materials Project {date}", MP, url, reader="mp-snapshot", recipe="vasp-mp", note=note)


def _oqmd(version: str, month: str, size: str = "not published", note: str = "") -> Release:
    file = f"qmdb__v{version.replace('.', '_')}__{month}.sql.gz"
    url = f"https://static.oqmd.org/static/downloads/{file}"
    return Release(f"OQMD v{version}", OQMD, url, file, size=size, recipe="vasp-oqmd", note=note)


def _featurized(name: str) -> Release:
    record, extension = (8200972, "pkl") if name.startswith("oqmd") else (12763938, "json.gz")
    file = f"{name}_featurized_matminer.{extension}"
    url = f"https://zenodo.org/record/{record}/files/{file}?download=1"
    return Release(f"The paper's {name.upper()}: features, no structures", PAPER, url, file)


_MP_COPY = {"recipe": "vasp-mp-legacy", "renames": {"bulk_modulus": "bulk_modulus_unit_unknown"}}
RELEASES = {
    "jarvis18": _figshare(
        "JARVIS-DFT 2021-08-18",
        JARVIS,
        29204826,
        "jdft_3d-8-18-2021.json",
        55_723,
        recipe="vasp-jarvis",
        note="jarvis18 is the file of 2021-08-18, which the paper's JARVIS18 most likely was. "
        "The release of 2018 is jarvis-2018-07-07.",
    ),
    "jarvis22": _figshare(
        "JARVIS-DFT 2022-12-12", JARVIS, 38521619, "jdft_3d-12-12-2022.json", 75_993, recipe="vasp-jarvis"
    ),
    "jarvis25": _figshare(
        "JARVIS-DFT 2025-09-24", JARVIS, 64391379, "jdft_3d-9-24-2025.json", 94_000, recipe="vasp-jarvis"
    ),
    "jarvis-2018-07-07": _figshare(
        "JARVIS-DFT 2018-07-07, matminer's copy",
        JARVIS,
        13376507,
        "jarvis_dft_3d.json.gz",
        25_923,
        checksum="3d0fc1315b74cf84071f16aa25bb93434dafbc83867beb75872064ac245bd747",
        recipe="vasp-jarvis",
    ),
    "mp18": _figshare(
        "Materials Project 2018-06-01, MEGNet's copy", MP, 26724977, "megnet.json", 69_239, **_MP_COPY
    ),
    "mp19": _figshare(
        "Materials Project 2019-04-01, MEGNet's copy",
        MP,
        28332741,
        "megnet-mp-2019-04-01.json",
        133_000,
        **_MP_COPY,
    ),
    "mp20": _figshare(
        "Materials Project 2020, JARVIS's copy", MP, 26791259, "all_mp.json", 127_000, **_MP_COPY
    ),
    "mp-cfid": _figshare(
        "Materials Project, undated, JARVIS's copy",
        MP,
        24979850,
        "CFID_mp_desc_data_84k.json",
        84_000,
        **_MP_COPY,
    ),
    "mp21": _mp(
        "2022-10-28",
        "mp21 is the snapshot of 2022-10-28. It stands in for the paper's 2021.11.10, which the Materials "
        "Project no longer serves; mp21-featurized has that release without structures.",
    ),
    "mp22": _mp("2022-10-28"),
    "mp23": _mp("2023-11-01"),
    "mp24": _mp("2024-11-14"),
    "mp25": _mp("2025-09-25"),
    "mp-api": Release(
        "Materials Project, live; named by its version when read",
        MP,
        "mp-api, with MP_API_KEY",
        reader="mp-api",
        recipe="vasp-mp",
    ),
    "oqmd14": _oqmd("1.0", "042014", "4.4 GB"),
    "oqmd16": _oqmd("1.1", "102016", "4.7 GB"),
    "oqmd18": _oqmd("1.2", "062018", "8.9 GB"),
    "oqmd19": _oqmd("1.3", "102019", "9.2 GB"),
    "oqmd20": _oqmd("1.4", "102020", "12 GB"),
    "oqmd21": _oqmd(
        "1.5", "102021", note="oqmd21 is OQMD v1.5, of 2021. The paper does not state its version."
    ),
    "oqmd23": _oqmd("1.6", "112023"),
    "oqmd25": _oqmd("1.7", "052025"),
    "oqmd26": _oqmd("1.8", "022026", "21 GB"),
    "oqmd-818k": _figshare(
        "OQMD, undated, JARVIS's copy", OQMD, 26790182, "all_oqmd.json", 817_636, recipe="vasp-oqmd"
    ),
    "oqmd-cfid": _figshare(
        "OQMD, undated, JARVIS's copy", OQMD, 24981170, "CFID_OQMD_460k.json", 460_000, recipe="vasp-oqmd"
    ),
    "oqmd-optimade": Release(
        "OQMD, live; named by the day when read",
        OQMD,
        "https://oqmd.org/optimade/structures",
        reader="optimade",
        recipe="vasp-oqmd",
    ),
    **{
        f"{name}-featurized": _featurized(name)
        for name in ("jarvis18", "jarvis22", "mp18", "mp21", "oqmd14", "oqmd21")
    },
}


def is_named(data: object) -> bool:
    """Say whether ``data`` is a release's name or an OPTIMADE address, and so no path."""
    return isinstance(data, str) and (data in DEMO_FILES or data.lower() in RELEASES or is_address(data))


def is_address(data: str) -> bool:
    """Say whether a text is a web address."""
    return data.startswith(("http://", "https://"))
