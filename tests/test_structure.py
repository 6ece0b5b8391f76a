"""Imports point one way, and the public surface changes only on purpose."""

import ast
import re
from pathlib import Path

import pytest

import gpu
from tools import public_api

PACKAGE = Path(gpu.__file__).parent

MAY_IMPORT = {
    "base": set(),
    "code": {"base"},
    "work": {"base", "code"},
    "networks": {"base", "code", "work"},
    "vk": {"base", "code", "work"},
    "cuda": {"base", "code"},
    "cpu": {"base", "code"},
    "interop": {"base", "code", "work", "networks", "vk", "cuda", "cpu"},
    "export": {"base", "code", "work", "networks", "vk", "interop"},
    "torch": {"base", "code", "work", "networks", "cuda", "interop"},
    "onnx": {"base", "networks", "interop", "torch"},
    "slangpy": {"base", "code", "vk", "interop"},
    "window": {"base", "work", "vk", "cuda", "interop"},
    "testing": {"base", "code", "vk", "cuda", "cpu", "interop"},
    "_cli": {"base", "code", "networks", "export", "vk", "cuda", "cpu", "interop", "testing", "window"},
}
INTEROP_ORDER = ("_routes", "order", "kernels", "memory", "networks", "recording")


def layer_of(parts):
    return parts[0] if parts and parts[0] in MAY_IMPORT else "base"


def imports(path, package=PACKAGE):
    """The dotted parts, below the package, of everything in it that a file imports."""
    folder = path.relative_to(package).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            assert not [name for name in names if name.split(".")[0] == "gpu"], f"{path} could not be vendored"
        elif isinstance(node, ast.ImportFrom):
            base = [*folder[: len(folder) - node.level + 1], *(node.module.split(".") if node.module else [])]
            yield from ([*base, alias.name] for alias in node.names)


def wrong_way(package):
    for path in package.rglob("*.py"):
        if path.parent != package or path.stem not in ("__init__", "__main__"):
            own = layer_of(path.relative_to(package).with_suffix("").parts)
            for other in map(layer_of, imports(path, package)):
                if other != own and other not in MAY_IMPORT[own]:
                    yield f"{path.name}: {own} imports {other}"


def test_imports_point_one_way():
    assert not list(wrong_way(PACKAGE))


def upward_imports(package):
    """The imports in `interop` that reach a later entry of `INTEROP_ORDER`. Files at its top come after them all."""
    rank = {name: index for index, name in enumerate(INTEROP_ORDER)}
    for path in (package / "interop").rglob("*.py"):
        own = rank.get(path.relative_to(package).with_suffix("").parts[1], len(rank))
        for names in imports(path, package):
            if names[0] == "interop" and rank.get(names[1], len(rank)) > own:
                yield f"{path.name} imports {names[1]}"


def test_the_folders_of_interop_import_one_way():
    assert not list(upward_imports(PACKAGE))


def test_an_upward_import_for_types_alone_is_noticed(tmp_path):
    (folder := tmp_path / "interop" / "memory").mkdir(parents=True)
    (folder / "_bad.py").write_text("from ..order import A\nif TYPE_CHECKING:\n    from .._pictures import B\n")
    assert list(upward_imports(tmp_path)) == ["_bad.py imports _pictures"]


def test_the_bridges_parts_do_not_import_it():
    parts = [path for path in (PACKAGE / "interop").rglob("*.py") if path.name != "__init__.py"]
    assert len(parts) > 20
    assert not [path.name for path in parts for names in imports(path) if names[:2] == ["interop", "_bridge"]]


def test_a_wrong_import_is_noticed(tmp_path):
    (tmp_path / "vk").mkdir()
    (tmp_path / "vk" / "_bad.py").write_text("def f():\n    from .. import cuda\n")
    assert list(wrong_way(tmp_path)) == ["_bad.py: vk imports cuda"]


def private_names(tree):
    """The private attributes that a file's classes define."""
    for node in (node for each in ast.walk(tree) if isinstance(each, ast.ClassDef) for node in ast.walk(each)):
        match node:
            case ast.FunctionDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign([ast.Name(name)]):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def private_reads(package):
    """Each use of another object's private attribute that the file itself does not define."""
    trees = {path: ast.parse(path.read_text()) for path in sorted(package.rglob("*.py"))}
    everywhere = {name for tree in trees.values() for name in private_names(tree)}
    for path, tree in trees.items():
        ours = everywhere - set(private_names(tree))
        for node in ast.walk(tree):
            private = isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr) and node.attr in ours
            if private and ast.unparse(node.value) not in ("self", "cls", "super()"):
                yield f"{path.name}:{node.lineno}: {ast.unparse(node)}"


def test_few_private_attributes_are_read_from_other_files():
    reads = list(private_reads(PACKAGE))
    assert len(reads) < 100, "\n".join(reads)


def test_a_private_read_is_noticed(tmp_path):
    (tmp_path / "a.py").write_text("class A:\n    def f(self, other):\n        self._x = other._x\n")
    (tmp_path / "b.py").write_text("def f(a):\n    return a._x, a.y, sys._getframe()\n")
    assert list(private_reads(tmp_path)) == ["b.py:2: a._x"]


def test_the_public_surface_is_pinned():
    """A change is pinned by `python -m tools.reference`, so that it shows in the diff."""
    assert public_api.pins().splitlines() == public_api.PINNED.read_text().splitlines()


@pytest.mark.needs("torch")
def test_the_torch_helper_is_pinned():
    assert {name: public_api.signature(getattr(gpu.torch, name)) for name in gpu.torch.__all__} == {
        "buffer": "(tensor, *, label=None)",
        "compile": "(bridge, model, /, *examples, dynamic_shapes=None, input_names=None, output_names=None, "
        "weights=None, label=None)",
        "compile_training": "(bridge, loss, optimizer, /, *examples, clip_norm=None, label=None)",
        "export_training": "(path, loss, optimizer, /, *examples, clip_norm=None, targets=('sm_75', 'sm_80'))",
        "export": "(path, model, /, *examples, dynamic_shapes=None, input_names=None, output_names=None, "
        "targets=('sm_75', 'sm_80'))",
        "pool": "(bridge)",
        "tensor": "(x, *, copy=True)",
    }
