import ast

from .conftest import ROOT

LAYERS = [
    *("errors", "timing", "cache", "threads", "abi", "devices", "graph", "kernels", "delegate"),
    *("check", "stream", "proxy", "model", "interpreter", "takeover", "cli"),
]


def imports_of(path):
    """The package's own modules that a file imports, each as the parts of its name."""
    folder = path.relative_to(ROOT / "tflite_gpu_cffi").parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = folder[: len(folder) - node.level + 1]
            names = [node.module] if node.module else [name.name for name in node.names]
            yield from ((*base, *name.split(".")) for name in names if name != "__version__")


def test_imports_point_down_the_layers():
    package, checked = ROOT / "tflite_gpu_cffi", set()
    for path in set(package.rglob("*.py")) - set(package.glob("__*.py")):
        layer = path.relative_to(package).with_suffix("").parts[0]
        for home, *_ in imports_of(path):
            assert LAYERS.index(home) <= LAYERS.index(layer), (path, home)
            assert layer not in ("graph", "kernels") or home not in ("abi", "devices"), path
            checked.add(path.parent.name)
    assert {"ops", "passes", "model"} <= checked
