"""Each layer imports only from the layers before it."""

import ast
from pathlib import Path

import pytest

import stratify

LAYERS = ["functional", "nn", "data", "training", "persistence", "methods", "evaluation", "report", "cli"]
PACKAGE = Path(stratify.__file__).parent


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            for alias in node.names:
                public = node.module == "stratify" and stratify._PUBLIC.get(alias.name)
                yield f"stratify.{public}" if public else f"{node.module}.{alias.name}"


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_no_later_one(layer):
    forbidden = [f"stratify.{later}." for later in LAYERS[LAYERS.index(layer) + 1 :]]
    if layer != "cli":
        forbidden += ["hydra.", "omegaconf."]
    files = list((PACKAGE / layer).rglob("*.py"))
    offences = [
        f"{file.relative_to(PACKAGE)} imports {module}"
        for file in files
        for module in imported_modules(file)
        if f"{module}.".startswith(tuple(forbidden))
    ]
    assert files and not offences


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
