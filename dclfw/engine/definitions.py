"""Which top-level definitions of the plugins a run depends on, so that a plugin may gain or change any other."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from dclfw.core.user_code import digest_of_code

_EFFECTS = ""  # the name under which a file's statements count that do more than define a name
_LOOKUPS = ("globals", "eval", "exec", "import_module")

Used = dict[str, dict[str, str]]
"""For each file, the digest of each definition that a run depends on, by its name."""


class Definitions:
    """The top-level statements of some Python files, by the names that they define.

    Args:
        sources: The content of each file, by a title that ends in the name of the file or of its module.
    """

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self._files = {file: _by_name(ast.parse(source)) for file, source in sources.items()}

    def used_by(self, names: Iterable[str]) -> Used:
        """Return the definitions with these names, all statements with effects, and whatever those mention.

        A name is looked for in every file, so that a doubtful definition counts as used. So does all that is in a
        module which is imported as a whole, and everything if the code looks names up by itself.
        """
        reached: set[str] = set()
        pending = {*names, _EFFECTS}
        while pending:
            name = pending.pop()
            reached.add(name)
            for statements in self._files.values():
                for statement in statements.get(name, ()):
                    pending |= {*_mentioned(statement), *self._within_reach(statement)} - reached
        return {
            file: {name: self._digest(file, name) for name in sorted(reached & statements.keys())}
            for file, statements in self._files.items()
        }

    def are_as(self, file: str, used: Mapping[str, str]) -> bool:
        """Tell whether the definitions that a run has used of a file are still the same."""
        return all(self._digest(file, name) == digest for name, digest in used.items())

    def _within_reach(self, statement: ast.stmt) -> Iterator[str]:
        """Yield the definitions that a statement could use without naming them."""
        nodes = list(ast.walk(statement))
        imported = {node.name.rpartition(".")[2] for node in nodes if isinstance(node, ast.alias)}
        looks_up = any(isinstance(node, ast.Name) and node.id in _LOOKUPS for node in nodes)
        for file, statements in self._files.items():
            module = re.split(r"[ .]", file.removesuffix(".py"))[-1]
            if looks_up or module in imported:
                yield from statements

    def _digest(self, file: str, name: str) -> str:
        return digest_of_code(map(ast.unparse, self._files[file].get(name, ())))


def _by_name(tree: ast.Module) -> dict[str, list[ast.stmt]]:
    """Return a file's statements by the names that they define. Its docstring and its script part are left out."""
    statements: dict[str, list[ast.stmt]] = defaultdict(list, {_EFFECTS: []})
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for name, single in _single_imports(statement):
                statements[name].append(single)
        elif not _does_nothing(statement):
            for name in _defined_by(statement) or [_EFFECTS]:
                statements[name].append(statement)
    return dict(statements)


def _single_imports(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, ast.stmt]]:
    """Yield an import for each name, so that a line may gain more of them."""
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            name = _EFFECTS if alias.name == "*" else alias.asname or alias.name
            yield name, ast.ImportFrom(statement.module, [alias], statement.level)
        else:
            yield alias.asname or alias.name, ast.Import([alias])


def _does_nothing(statement: ast.stmt) -> bool:
    """Tell whether a statement has no effect when its file is imported."""
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test) == "__name__ == '__main__'" and not statement.orelse
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _defined_by(statement: ast.stmt) -> list[str]:
    """Return the names that a statement defines, or none if it does something else."""
    if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return [statement.name]
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        targets = [statement.target]
    else:
        return []
    targets = [item for target in targets for item in (target.elts if isinstance(target, ast.Tuple) else [target])]
    names = [target.id for target in targets if isinstance(target, ast.Name)]
    return names if len(names) == len(targets) else []


def _mentioned(statement: ast.stmt) -> Iterator[str]:
    """Yield every name by which a statement could reach a definition, also as an attribute or in a text."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.alias):
            yield node.name
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch(r"\w+", node.value):
            yield node.value
