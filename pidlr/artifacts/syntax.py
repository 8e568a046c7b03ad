"""The parts of a Python module that can change a result, and the names that they import."""

import ast
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

VALIDATOR_DECORATORS = ("model_validator", "field_validator")


class Code(NamedTuple):
    """A syntax tree as plain data, and the dotted names that it imports."""

    tree: object
    imports: list[str]


def _to_plain_data(node: object) -> object:
    """Convert `node`. The output of `ast.dump` and `ast.unparse` depends on Python's version."""
    if isinstance(node, list):
        return [_to_plain_data(child) for child in node]
    if isinstance(node, ast.Constant | ast.MatchSingleton):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _to_plain_data(value) for name, value in ast.iter_fields(node) if value}
    return [type(node).__name__, fields]


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _parse_module(path: Path) -> ast.Module:
    """Parse `path` without its docstrings and the messages of its `raise` statements."""
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
        elif isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc.args = []
    return tree


def _iter_imports(nodes: Iterable[ast.AST]) -> Iterable[tuple[str, str]]:
    """Yield the local name and the dotted name of each import under `nodes`."""
    for node in (*ast.walk(root) for root in nodes):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name.partition(".")[0], alias.name
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            for alias in node.names:
                yield alias.asname or alias.name, prefix + alias.name


def _list_imports(nodes: Iterable[ast.AST]) -> list[str]:
    return sorted({dotted_name for _, dotted_name in _iter_imports(nodes)})


def _get_defined_name(node: ast.stmt) -> str:
    match node:
        case (
            ast.FunctionDef(name=name)
            | ast.Assign(targets=[ast.Name(id=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
            | ast.AugAssign(target=ast.Name(id=name))
        ):
            return name
    return ""


def _add_referenced(tree: ast.Module, roots: Iterable[ast.AST]) -> tuple[list[ast.AST], set[str]]:
    """Return `roots` with the functions and constants of `tree` that they use, and all names."""
    nodes = list(roots)
    names: set[str] = set()
    for node in nodes:  # grows during the loop
        found = {child.id for child in ast.walk(node) if isinstance(child, ast.Name)} - names
        names |= found
        nodes += [other for other in tree.body if _get_defined_name(other) in found]
    return nodes, names


def read_module(path: Path) -> Code:
    """Read all the code of the module at `path`."""
    tree = _parse_module(path)
    return Code(_to_plain_data(tree), _list_imports([tree]))


def read_package(path: Path) -> Code:
    """Read what the `__init__.py` at `path` executes when one of its submodules is imported."""
    statements = [
        node
        for node in _parse_module(path).body
        if not getattr(node, "is_lazy", False) and _get_defined_name(node) != "__all__"
    ]
    return Code(_to_plain_data(statements), _list_imports(statements))


def _is_config_logic(member: ast.stmt) -> bool:
    if isinstance(member, ast.FunctionDef):
        decorators = map(ast.unparse, member.decorator_list)
        return not any(decorator.startswith(VALIDATOR_DECORATORS) for decorator in decorators)
    return isinstance(member, ast.AnnAssign) and "ClassVar" in ast.unparse(member.annotation)


def read_config_logic(path: Path) -> Code:
    """Read the methods, public functions and constants of the config module at `path`.

    Fields and validators are left out: they determine values, and values are in the keys.
    """
    tree = _parse_module(path)
    roots: list[ast.stmt] = []
    for node in tree.body:
        name = _get_defined_name(node)
        if isinstance(node, ast.ClassDef):
            roots += filter(_is_config_logic, node.body)
        elif not name.startswith("_") and (isinstance(node, ast.FunctionDef) or name.isupper()):
            roots.append(node)
    nodes, _ = _add_referenced(tree, roots)
    return Code(_to_plain_data(nodes), _list_imports([tree]))


def read_schema(path: Path, table: str) -> Code:
    """Read the entry `table` of `SCHEMAS` in the module at `path`, with the helpers it uses."""
    tree = _parse_module(path)
    entries = [
        value
        for node in tree.body
        if _get_defined_name(node) == "SCHEMAS"
        and isinstance(schemas := getattr(node, "value", None), ast.Dict)
        for key, value in zip(schemas.keys, schemas.values, strict=True)
        if isinstance(key, ast.Constant) and key.value == table
    ]
    if not entries:
        raise KeyError(f"SCHEMAS in {path} has no entry {table!r}")
    nodes, names = _add_referenced(tree, entries)
    imports = sorted(dotted for local, dotted in _iter_imports([tree]) if local in names)
    return Code(_to_plain_data(nodes), imports)
