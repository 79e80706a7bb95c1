"""The recipes that have names."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from hashlib import sha256
from importlib import import_module
from typing import Any, Literal

from jobflow import Maker
from monty.json import MSONable, jsanitize

from al_workflows.dft.recipe import Recipe
from al_workflows.errors import require_extra, require_known

# The module and class of each, imported on use.
RECIPES = {
    "qe-pbe": ("espresso", "EspressoPBE"),
    "vasp-mp": ("vasp", "VaspMP"),
    "vasp-jarvis": ("vasp", "VaspJarvis"),
    "vasp-oqmd": ("vasp", "VaspOQMD"),
    "emt": ("makers", "Emt"),
}


@dataclass(frozen=True)
class GivenLabels(MSONable):
    """Labels that the package does not calculate."""

    name: str
    source: Literal["lookup", "import"]
    """The candidates' own column, as in a replay; or files that the user imports, batch by batch."""


LOOKUP = GivenLabels("lookup", "lookup")
RecipeLike = str | Mapping[str, Any] | Recipe | Maker


def resolve_recipe(recipe: RecipeLike) -> Recipe:
    """Return a recipe given by name, by a mapping of its ``name`` and settings, or as an atomate2 Maker."""
    if isinstance(recipe, Recipe):
        return recipe
    if isinstance(recipe, Maker):
        require_extra("dft", "atomate2")
        from al_workflows.dft.makers import MakerRecipe

        return MakerRecipe(f"{type(recipe).__name__}-{_digest(recipe.as_dict())}", recipe)
    settings = {"name": recipe} if isinstance(recipe, str) else dict(recipe)
    name = str(settings.pop("name", "")).lower()
    require_known("recipe", [name], RECIPES)
    module, class_name = RECIPES[name]
    if module != "espresso":
        require_extra("dft", "atomate2", "jarvis")
    kind = getattr(import_module(f"al_workflows.dft.{module}"), class_name)
    allowed = [field.name for field in fields(kind) if field.name not in ("name", "maker", "with_oxygen")]
    require_known(f"{name} setting", settings, allowed)
    # Other settings give other labels, which must not pass for the plain recipe's.
    built: Recipe = kind(f"{name}-{_digest(settings)}" if settings else name, **settings)
    return built


def settings_text(settings: Any) -> str:
    """Return settings as JSON that does not change with the versions of the libraries."""

    def without_versions(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_versions(item) for key, item in value.items() if key != "@version"}
        return list(map(without_versions, value)) if isinstance(value, list) else value

    # An enumeration reaches a worker as its value.
    return json.dumps(without_versions(jsanitize(settings, strict=True, enum_values=True)), sort_keys=True)


def _digest(settings: Any) -> str:
    return sha256(settings_text(settings).encode()).hexdigest()[:6]
