import ast
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"
LAYERS = "cli commands report fitting training surrogate models flows linear io data problems spaces"
UTILITIES = "files options heap messages"


def find_imports():
    """Return the flowop modules that each module imports, those inside functions included."""
    modules = {".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}
    modules = {name.removesuffix(".__init__"): path for name, path in modules.items()}
    imports = {}
    for name, path in modules.items():
        statements = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        targets = [(node.module, f"{node.module}.{alias.name}") for node in statements for alias in node.names]
        imports[name] = {member if member in modules else module for module, member in targets if module in modules}
    return {
        name: targets - {"flowop"} for name, targets in imports.items() if name not in ("flowop", "flowop.__main__")
    }


def test_imports_point_down_the_list_of_packages_without_cycles():
    imports, order = find_imports(), [*LAYERS.split(), *UTILITIES.split()]
    edges = {(name.split(".")[1], target.split(".")[1]) for name, targets in imports.items() for target in targets}
    assert ("fitting", "training") in edges
    assert [(source, target) for source, target in edges if order.index(source) > order.index(target)] == []
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
