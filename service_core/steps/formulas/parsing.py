"""Parsing a user's formula, such as `log(price) / area`, into a tree of `Reference`, `Constant` and `Call` nodes.

Python's parser does the work, and only a few kinds of node are accepted. A column name that is not a Python identifier
goes in backticks. `steps/derive.py` checks and evaluates the tree.
"""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from service_core import limits

_QUOTED = re.compile(rb"`[^`]+`|'[^']*'|\"[^\"]*\"")
_MAX_DEPTH = 100  # the tree is built and evaluated recursively, so its depth must stay within Python's limit
_MAX_CONSTANT = 1e300  # keeps out infinity, and integers that are too large for a float
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "-x", ast.UAdd: "+x",
}  # fmt: skip
_HINTS: dict[type[ast.AST], str] = {
    ast.Attribute: "Put backticks round a name that has a dot.",
    ast.BitXor: "Write a power as **.",
    ast.BitAnd: "To join text, write concat(a, b). To require two conditions, write `a and b`.",
    ast.BitOr: "To accept either of two conditions, write `a or b`.",
    ast.IfExp: "Write where(condition, then, otherwise).",
}
# What a spreadsheet's formulas have, as a pattern that no valid formula matches, with what to write here instead.
_SPREADSHEET_HINTS = {
    rb"^=": "Leave out the = at the start.",
    rb"<>": "Write != for 'is not equal to'.",
    rb"(?i:\bIFS?) *\(": "Write where(condition, then, otherwise).",
    rb"(?i:\b(IFERROR|IFNA)) *\(": "Write coalesce(value, fallback), since an error gives a missing value.",
    rb"(?i:\bISBLANK) *\(": "Write missing(column).",
    rb"(?i:\b(CONCATENATE|TEXTJOIN)) *\(": "Write concat(a, b).",
    rb"(?i:\bSUBSTITUTE) *\(": "Write replace(column, 'pattern', 'replacement').",
    rb"(?i:\b(LEFT|MID|RIGHT)) *\(": "Write extract(column, 'pattern'), such as '^(.{3})' for three characters.",
    rb"(?i:\bLEN) *\(": "Write length(column).",
    rb"(?i:\bLN) *\(": "Write log(column), which is the natural logarithm.",
    rb"(?i:\b(SUM|AVERAGE)) *\(": "A formula sees one row at a time. Write a + b, or (a + b) / 2.",
    rb"(?i:\bPOWER) *\(": "Write a power as **.",
    rb"(?i:\bMOD) *\(": "Write a remainder as a % b.",
    rb"\b(AND|OR|NOT) *\(|^(and|or) *\(": "Write `a and b`, `a or b` or `not a`, in small letters.",
    rb";": "Separate a function's arguments with commas, and write decimals with a point.",
}


class FormulaError(Exception):
    """An error in a formula, with a message for the user. `place` is its character offset, from 0."""

    def __init__(self, place: int, message: str) -> None:
        super().__init__(f"At character {place + 1}: {message}")


@dataclass(frozen=True)
class Reference:
    """A column's name in a formula. In every node, `place` is the character offset, for error messages."""

    place: int
    name: str


@dataclass(frozen=True)
class Constant:
    place: int
    value: float | str


@dataclass(frozen=True)
class Call:
    """A function or an operator."""

    place: int
    function: str
    arguments: tuple["Node", ...]


Node = Reference | Constant | Call


@lru_cache(maxsize=1024)
def parse(formula: str) -> Node:
    """Return a formula's tree, or raise `FormulaError`. The names of columns and functions are not checked here."""
    if len(formula) > limits.FORMULA_CHARACTERS:
        message = f"A formula is limited to {limits.FORMULA_CHARACTERS:,} characters. Split it into several."
        raise FormulaError(limits.FORMULA_CHARACTERS, message)
    source = _Source(text=formula.lstrip().encode(errors="replace"), indent=len(formula) - len(formula.lstrip()))
    masked = source.masked()
    if (comment := masked.find(b"#")) >= 0:
        raise FormulaError(source.place(comment), "Put backticks round a name that has a #.")
    for pattern, hint in _SPREADSHEET_HINTS.items():
        if found := re.search(pattern, masked):
            raise FormulaError(source.place(found.start()), f"This differs from a spreadsheet's formulas. {hint}")
    try:
        tree = ast.parse(masked.decode(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        # A SyntaxError's offset counts from 1. An error without an offset is placed at the end.
        offset = getattr(error, "offset", None) or len(masked) + 1
        before_error = masked.decode()[: offset - 1]
        message = (
            "This cannot be read. Put backticks round a name with spaces, signs or a leading digit, and quotes round "
            "a label; compare with ==."
        )
        raise FormulaError(source.place(len(before_error.encode())), message) from None
    return source.node(tree.body, depth=0)


def references(node: Node) -> list[Reference]:
    """Return every mention of a column in a tree, from left to right."""
    if isinstance(node, Call):
        return [reference for argument in node.arguments for reference in references(argument)]
    return [node] if isinstance(node, Reference) else []


class _Source(NamedTuple):
    """A formula as UTF-8, because Python's parser gives positions in bytes."""

    text: bytes
    indent: int  # the number of leading white-space characters that were stripped from `text`

    def masked(self) -> bytes:
        """Return the text for Python's parser, with quoted parts replaced by underscores of the same length.

        A name in backticks then parses as an identifier, and a backslash in a pattern is not read as an escape. Offsets
        are unchanged, so `node` can read the real names and labels from `text`.
        """

        def filler(match: re.Match[bytes]) -> bytes:
            inside = b"_" * (len(match[0]) - 2)
            return b"_" + inside + b"_" if match[0].startswith(b"`") else b"'" + inside + b"'"

        return re.sub(rb"\s", b" ", _QUOTED.sub(filler, self.text))

    def place(self, offset: int) -> int:
        """Convert a byte offset in `text` to a character offset in the formula as the user wrote it."""
        return self.indent + len(self.text[:offset].decode(errors="ignore"))

    def node(self, tree: ast.expr, depth: int) -> Node:
        """Convert a node of Python's syntax tree to a formula node. Raise `FormulaError` for any other syntax."""
        place = self.place(tree.col_offset)
        source_text = self.text[tree.col_offset : tree.end_col_offset].decode()
        if depth > _MAX_DEPTH:
            raise FormulaError(place, f"A formula is limited to {_MAX_DEPTH} levels. Split it into several.")

        def call(function: str | ast.AST, *arguments: ast.expr) -> Call:
            if not isinstance(function, str) and type(function) not in _OPERATORS:
                raise _not_allowed(place, function)
            name = function if isinstance(function, str) else _OPERATORS[type(function)]
            return Call(place, name, tuple(self.node(argument, depth + 1) for argument in arguments))

        match tree:
            case ast.Name():
                return Reference(place, source_text.strip("`"))
            case ast.Constant(value=str()) if _QUOTED.fullmatch(source_text.removeprefix("r").encode()):
                return Constant(place, source_text.removeprefix("r")[1:-1])
            case ast.Constant(value=int() | float() as number) if abs(number) < _MAX_CONSTANT:
                return Constant(place, float(number))
            case ast.UnaryOp():
                return call(tree.op, tree.operand)
            case ast.BinOp():
                return call(tree.op, tree.left, tree.right)
            case ast.BoolOp():
                return call(tree.op, *tree.values)
            case ast.Compare(ops=[operator], comparators=[right]):
                return call(operator, tree.left, right)
            case ast.Compare():
                raise FormulaError(place, "Compare two things at a time, and join the comparisons with `and`.")
            case ast.Call(func=ast.Name(id=function), keywords=[]):
                return call(function, *tree.args)
        raise _not_allowed(place, tree)


def _not_allowed(place: int, part: ast.AST) -> FormulaError:
    hint = _HINTS.get(type(part), "It takes columns, numbers, labels in quotes, arithmetic, comparisons and functions.")
    return FormulaError(place, f"A formula cannot hold this. {hint}")
