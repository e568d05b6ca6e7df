"""Parses a spec file as YAML with line numbers, within limits on its size and depth."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent

from scatgraph.errors import SpecError

MAX_BYTES = 100_000
MAX_VALUES = 20_000
MAX_DEPTH = 20

# Clearer replacements for the parser's messages about common syntax errors.
_MESSAGE_REPLACEMENTS = {
    r"character '\\t'": "a tab (indent with spaces)",
    r"expected <block end>.*": "the indentation does not line up with the lines above",
    r"mapping values are not allowed here": "indented too far, or text with `: ` needs quotes",
}


def read_yaml(path: Path) -> Any:
    content, yaml = _read_spec_bytes(path), YAML()
    yaml.Composer = _BoundedComposer
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = yaml.load(content)
    except MarkedYAMLError as error:
        raise SpecError(f"{path}:{_format_syntax_error(error, content)}") from None
    except Exception as error:  # a value that is invalid for its tag can raise any type
        reason = str(error).partition("\n")[0]
        raise SpecError(f"{path}: not YAML text in UTF-8: {reason}") from None
    if tree is None:
        raise SpecError(f"{path}: the file is empty; a spec needs `layers`")
    return tree


def _format_syntax_error(error: MarkedYAMLError, content: bytes) -> str:
    problem = str(error.problem)
    for pattern, replacement in _MESSAGE_REPLACEMENTS.items():
        problem = re.sub(pattern, replacement, problem)
    line_index, lines = error.problem_mark.line, content.decode(errors="replace").splitlines()
    # Text copied from a web page can have no-break spaces, which fail only on a later line.
    for index, line in enumerate(lines[: line_index + 1]):
        if re.search(r"(^ *-?|:)\xa0", line.partition("#")[0]):
            line_index, problem = index, "found a no-break space (replace it with an ASCII space)"
            break
    return f"{line_index + 1}: {problem}, in {''.join(lines[line_index : line_index + 1])!r:.100}"


def _read_spec_bytes(path: Path) -> bytes:
    if path.suffix.lower() in (".onnx", ".py"):
        raise SpecError(
            f"{path} is a model, but a spec is required; `load` and `predict` take models"
        )
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise SpecError(
            f"{path}: not a spec, which is YAML text of at most {MAX_BYTES} bytes;"
            " weights go in an .npz file"
        )
    return content


class _SubtreeSize(NamedTuple):
    value_count: int
    depth: int


class _BoundedComposer(Composer):
    """Limits the size of the tree with aliases expanded, which can far exceed that of the file."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._subtree_sizes: dict[int, _SubtreeSize] = {}  # of composed nodes, by `id`
        self._value_count = 0
        self._child_depths: list[int] = []  # for each open node, its deepest child so far

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, initial_count = self.parser.peek_event(), self._value_count
        if isinstance(event, AliasEvent):
            node = super().compose_node(parent, index)
            if id(node) not in self._subtree_sizes:
                raise _make_syntax_error(
                    f"a cycle: *{event.anchor} is inside the node that it refers to", event
                )
            self._add_subtree(self._subtree_sizes[id(node)], event)
        else:
            self._add_subtree(_SubtreeSize(1, 1), event)
            self._child_depths.append(0)
            node = super().compose_node(parent, index)
            self._subtree_sizes[id(node)] = _SubtreeSize(
                self._value_count - initial_count, 1 + self._child_depths.pop()
            )
        if self._child_depths:
            self._child_depths[-1] = max(
                self._child_depths[-1], self._subtree_sizes[id(node)].depth
            )
        return node

    def _add_subtree(self, size: _SubtreeSize, event: Any) -> None:
        self._value_count += size.value_count
        if self._value_count > MAX_VALUES:
            problem = f"more than {MAX_VALUES} keys and values, aliases expanded"
            raise _make_syntax_error(problem, event)
        if len(self._child_depths) + size.depth > MAX_DEPTH:
            raise _make_syntax_error(
                f"nested more than {MAX_DEPTH} levels deep; check the brackets", event
            )


def _make_syntax_error(problem: str, event: Any) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
