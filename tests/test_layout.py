"""What import-linter's contracts cannot say. Its graph has every import, in a function or under TYPE_CHECKING too."""

from collections import Counter
from graphlib import TopologicalSorter

import grimp
import pytest


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("flowcore", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_modules_import_each_other(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_other_packages_use_only_what_the_cores_packages_export(imports):
    packages = {f"flowcore.core.{name}" for name in ("values", "machine", "flow", "history")}
    outside = {module: used for module, used in imports.items() if not module.startswith("flowcore.core")}
    assert [
        (m, one) for m, used in outside.items() for one in used - packages if one.startswith("flowcore.core.")
    ] == []


def test_no_folder_has_more_than_sixteen_modules_side_by_side(imports):
    folders = Counter(module.rpartition(".")[0] for module in imports)
    files = Counter(module.rpartition(".")[0] for module in imports if module not in folders)
    assert [folder for folder, count in files.items() if count + 1 > 16] == ["flowcore.cli"]  # `__init__` counts too.
