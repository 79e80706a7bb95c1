"""Write docs/api.md from the docstrings of the public functions."""

import inspect
from pathlib import Path

import al_workflows

PAGE = Path(__file__).parents[1] / "docs" / "api.md"


def entry(name: str) -> str:
    function = getattr(al_workflows, name)
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"## {name}\n\n`{name}{bare}`\n\n```text\n{inspect.getdoc(function)}\n```\n"


def page() -> str:
    names = [name for name in al_workflows.__all__ if name.islower()]
    head = "# API reference\n\nThe functions of `al_workflows`. `scripts/make_api.py` writes this page.\n"
    return "\n".join([head, *map(entry, names)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
