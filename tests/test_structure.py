"""Rules for the source tree: no import cycle, and no class name that is defined twice."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import pytest

import spile


class ParsedModule(NamedTuple):
    package: str
    tree: ast.Module


def parse_package(folder: Path) -> dict[str, ParsedModule]:
    modules = {}
    for file in sorted(folder.rglob("*.py")):
        package = ".".join(file.parent.relative_to(folder.parent).parts)
        name = package if file.stem == "__init__" else f"{package}.{file.stem}"
        modules[name] = ParsedModule(package, ast.parse(file.read_bytes()))
    return modules


def imported_names(module: ParsedModule, known: Collection[str]) -> Iterator[str]:
    """Yield every import: at the top, in a function, for type checking, or as the text given to a call."""
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.package)
            for each in node.names:
                yield f"{source}.{each.name}" if f"{source}.{each.name}" in known else source
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "import_in_thread", "lazy_planner")
        ):
            yield from (str(each.value) for each in node.args[:1] if isinstance(each, ast.Constant))


def find_cycle(modules: dict[str, ParsedModule]) -> list[str]:
    """Return one cycle, in which each module imports the next, or [] if there is none."""
    imports = {name: set(imported_names(each, modules)) & modules.keys() for name, each in modules.items()}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def find_duplicate_classes(modules: dict[str, ParsedModule]) -> dict[str, list[str]]:
    """Return each class name that is defined more than once, with its modules."""
    defined_in = defaultdict(list)
    for name, module in modules.items():
        for node in ast.walk(module.tree):
            if isinstance(node, ast.ClassDef):
                defined_in[node.name].append(name)
    return {name: places for name, places in defined_in.items() if len(places) > 1}


@pytest.fixture(scope="module")
def source():
    return parse_package(Path(spile.__file__).parent)


def package_of(tmp_path, **files):
    (tmp_path / "app").mkdir()
    for name, text in {"__init__": "", **files}.items():
        (tmp_path / "app" / f"{name}.py").write_text(text)
    return parse_package(tmp_path / "app")


def test_no_modules_import_each_other_in_a_cycle(source):
    assert "spile.tools.toolbox" in source
    cycle = find_cycle(source)
    assert not cycle, " -> ".join(cycle)


def test_no_class_name_is_defined_twice(source):
    assert find_duplicate_classes(source) == {}


@pytest.mark.parametrize(
    "import_back",
    [
        "import app.first",
        "from app import first",
        "from .first import thing",
        "def later():\n    from app.first import thing",
        "if TYPE_CHECKING:\n    from app.first import Thing",
        "plan = lazy_planner('app.first')",
        "module = importlib.import_module('app.first')",
    ],
)
def test_a_cycle_is_found_through_any_form_of_import(tmp_path, import_back):
    modules = package_of(tmp_path, first="from app.second import other", second=import_back)
    assert set(find_cycle(modules)) == {"app.first", "app.second"}


def test_a_duplicate_class_is_found_at_any_depth(tmp_path):
    modules = package_of(tmp_path, first="class _Row: ...", second="def make():\n    class _Row: ...")
    assert find_duplicate_classes(modules) == {"_Row": ["app.first", "app.second"]}
