"""The two ready-made studies."""

from typing import NamedTuple

from al_workflows.errors import require_known


class Preset(NamedTuple):
    """What a study compares, unless it is told otherwise."""

    strategies: tuple[str, ...]
    models: tuple[str, ...]
    fractions: tuple[float, ...]


PRESETS = {
    "fast": Preset(
        ("random", "prune", "qbc", "variance-reduction", "error-reduction"),
        ("xgb-fast",),
        (0.05, 0.1, 0.2, 0.3, 0.45, 0.67, 1.0),
    ),
    "paper": Preset(
        ("random", "prune", "qbc", "rf-uncertainty", "xgb-uncertainty"),
        ("xgb", "rf"),
        tuple(step / 20 for step in range(1, 21)),
    ),
}


def resolve_preset(name: str) -> Preset:
    """Return the preset of this name."""
    require_known("preset", [name], PRESETS)
    return PRESETS[name]
