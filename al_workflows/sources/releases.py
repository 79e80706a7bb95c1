"""Releases that have names."""

from pathlib import Path

_DEMO = Path(__file__).parent / "demo"
RELEASES = {"demo": _DEMO / "new.parquet", "demo-old": _DEMO / "old_ids.csv"}
DEMO_NOTE = "The demo's labels are from the EMT potential, not from DFT."


def locate(name: str | Path) -> Path:
    """Return the file behind a release's name, or else the path that ``name`` spells."""
    return RELEASES[name] if isinstance(name, str) and name in RELEASES else Path(name).expanduser()
