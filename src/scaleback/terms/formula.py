"""Read a formula such as `log(price) ~ log(area) * district`. Nothing in it is ever executed.

formulaic expands the operators. It sees only aliases, so that any name can be a column's.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from scaleback.errors import UsageError
from scaleback.expression import Call, Expression, Input, Number
from scaleback.phrases import suggestion

FUNCTIONS = ("log", "log1p", "sqrt", "I", "C", "spline")
TRANSFORMS = ("log", "log1p")
SPLINE_FEATURES, MOST_SPLINE_FEATURES = 4, 100
_LONGEST, _MOST_TERMS = 100_000, 20_000
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])"
_WORD = r"[^\s~+\-*/^:(),`|%=<>\"'\[\]{}!&;]+"
_TOKEN = re.compile(rf"\s*(?:`([^`]+)`|({_NUMBER})|({_WORD})\s*(\(?)|([~+\-*/^:(),]))\s*")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_EVERY_OTHER = "dot"


class Variable(NamedTuple):
    """One factor of a term. Its tree's inputs are places among the formula's `names`."""

    text: str
    """With `{v0}`, `{v1}` for those names."""
    tree: Expression
    is_category: bool = False
    spline: int = 0
    """How many features, if it is a spline."""
    argument: str = ""
    """The text of what a spline is of."""

    @property
    def inputs(self) -> list[int]:
        return [node.column for node in self.tree.walk() if isinstance(node, Input)]


@dataclass(frozen=True)
class Formula:
    names: tuple[str, ...]
    """The columns that it mentions, as written."""
    target: str | None
    transform: str | None
    right: str
    """The right side, in aliases."""

    @classmethod
    def parse(cls, text: str) -> "Formula":
        if not isinstance(text, str) or not 0 < len(text) <= _LONGEST:
            raise _unreadable(f"it must be text of up to {_LONGEST:,} characters")
        names, aliased = _with_aliases(text)
        if aliased.count("~") != 1:
            raise _unreadable("it needs one ~, between the target and the terms")
        left, right = aliased.split("~")
        found = re.fullmatch(
            rf"(?:({'|'.join(TRANSFORMS)})\()?v(\d+)(?(1)\))|", left.replace(" ", "")
        )
        if found is None:
            raise _unreadable("left of ~ stands one column, alone or in log() or log1p()")
        return cls(names, found[2] and names[int(found[2])], found[1], right)

    @property
    def has_dot(self) -> bool:
        return _EVERY_OTHER in self.right

    def terms(self, others: Sequence[int] = ()) -> tuple[list[tuple[Variable, ...]], bool]:
        """The terms, main effects first, and whether there is an intercept.

        `others` is what a dot stands for: places among the names, or beyond them.
        """
        from formulaic.errors import FormulaicError
        from formulaic.parser import DefaultFormulaParser

        dot = _bracketed_sum([f"v{j}" for j in others]) if others else _EVERY_OTHER
        right = self.right.replace(_EVERY_OTHER, dot)
        try:
            _refuse_too_many_terms(right)
            parsed = DefaultFormulaParser().get_terms(f"y ~ {right}").rhs
        except (FormulaicError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            if isinstance(error, UsageError):
                raise
            raise _unreadable("an operator or a bracket is out of place") from None
        terms = [[factor.expr for factor in term.factors] for term in parsed]
        variables = [
            tuple(_variable(factor) for factor in term if factor != _EVERY_OTHER)
            for term in terms
            if term != ["1"]
        ]
        return sorted(variables, key=len), ["1"] in terms


def _bracketed_sum(aliases: list[str]) -> str:
    """The sum, bracketed by halves, since parsers give up on a chain of thousands."""
    half = len(aliases) // 2
    return (
        f"({_bracketed_sum(aliases[:half])} + {_bracketed_sum(aliases[half:])})"
        if half
        else aliases[0]
    )


def _with_aliases(text: str) -> tuple[tuple[str, ...], str]:
    names: dict[str, int] = {}
    words, at = [], 0
    while at < len(text):
        if (found := _TOKEN.match(text, at)) is None:
            raise _unreadable(f"it has {text[at:].strip()[:1]!r}, which is no operator")
        (name, number, word, call, sign), at = found.groups(), found.end()
        if call and word == "offset":
            raise UsageError("The formula takes no offset(). For offset(log(x)), use --exposure x.")
        if call and word not in FUNCTIONS:
            raise UsageError(
                f"The formula has no function {word!r}.{suggestion(word, FUNCTIONS)} It knows "
                f"{', '.join(FUNCTIONS)}. Put backticks round a name that holds brackets."
            )
        if call or number or sign:
            words.append(f"{word}(" if call else number or sign.replace("^", "**"))
        elif word == ".":
            words.append(_EVERY_OTHER)
        else:
            words.append(f"v{names.setdefault(name or word, len(names))}")
    aliased = " ".join(words).replace("* *", "**")
    if re.search(rf"(v\d+|{_EVERY_OTHER}|\)|\d) [\w(]", aliased):
        raise _unreadable("an operator is missing, or a name with a space lacks its backticks")
    return tuple(names), aliased


def with_logarithms(text: str, target: str, functions: Mapping[str, str]) -> str:
    """The formula with a function, such as `log`, round these columns where they stand bare."""
    wanted = {name.casefold(): function for name, function in functions.items()}
    tokens = list(_TOKEN.finditer(f"{quoted(target)} {text}" if text.lstrip()[0] == "~" else text))
    swaps = []
    if any(found[3] == "." for found in tokens):  # a dot's columns can only be taken out
        names = [name for name in functions if name != target]
        swaps = [f" - {quoted(name)} + {functions[name]}({quoted(name)})" for name in names]
        wanted = {key: each for key, each in wanted.items() if key == target.casefold()}
    words, in_call = [], [False]
    for found in tokens:
        name, _, word, call, sign = found.groups()
        own, function = found[0], wanted.get((name or word or "").casefold())
        if call or sign == "(":
            in_call.append(bool(call) or in_call[-1])
        elif sign == ")":
            in_call.pop()
        elif function and not in_call[-1]:
            own = own.replace(own.strip(), f"{function}({own.strip()})")
        words.append(own)
    return "".join(words).strip() + "".join(swaps)


def quoted(name: str) -> str:
    """A column's name as it is written in a formula."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"


def _refuse_too_many_terms(right: str) -> None:
    """A bound from the operators alone, since expanding a long product would never end."""

    def most(node: ast.AST) -> float:
        count = 0.0
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            count, node = count + most(node.right), node.left
        match node:
            case ast.BinOp(ast.Name(alias) | ast.Call(ast.Name(alias)), ast.Pow()) if (
                alias != _EVERY_OTHER
            ):
                # R would cross the term with itself, and silently fit no power.
                raise _unreadable("a power goes inside I(), as in I(a^2)")
            case ast.BinOp(left, ast.Pow(), ast.Constant(int() | float() as power)):
                return count + most(left) ** min(power, 30)
            case ast.BinOp(left, ast.MatMult(), other):
                return count + most(left) * most(other)
            case ast.BinOp(left, _, other):
                return count + (1 + most(left)) * (1 + most(other)) - 1
            case ast.UnaryOp(_, operand):
                return count + most(operand)
        return count + 1

    if most(ast.parse(right.replace(":", "@").strip(), mode="eval").body) > _MOST_TERMS:
        raise UsageError(f"The formula makes over {_MOST_TERMS:,} terms. Cross fewer columns.")


def _variable(factor: str) -> Variable:
    match node := ast.parse(factor, mode="eval").body:
        case ast.Call(ast.Name("C"), [ast.Name() as column]):
            return Variable(_text(column), _tree(column), is_category=True)
        case ast.Call(ast.Name("spline"), [argument, *rest]):
            count = getattr(rest[0], "value", None) if rest else SPLINE_FEATURES
            if len(rest) > 1 or type(count) is not int or not 1 <= count <= MOST_SPLINE_FEATURES:
                raise _unreadable(
                    f"a spline has 1 to {MOST_SPLINE_FEATURES} features: spline(x, 6)"
                )
            variable = Variable(
                _text(node), _tree(argument), spline=count, argument=_text(argument)
            )
        case _:
            variable = Variable(_text(node), _tree(node))
    if not variable.inputs:
        raise _unreadable(f"the term {variable.text} has no column. Arithmetic goes inside I()")
    return variable


def _text(node: ast.expr) -> str:
    while isinstance(node, ast.Call) and ast.unparse(node.func) == "I" and len(node.args) == 1:
        node = node.args[0]
    text = ast.unparse(node).replace("**", "^").replace(" ", "").replace(",", ", ")
    return re.sub(r"\bv\d+", r"{\g<0>}", text)


def _tree(node: ast.expr) -> Expression:
    match node:
        case ast.Name(alias) if alias != _EVERY_OTHER:
            return Input(int(alias[1:]))
        case ast.Constant(int() | float() as value):
            return _constant(float, value)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return -_tree(operand) if isinstance(sign, ast.USub) else _tree(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            a, b, apply = _tree(left), _tree(right), _OPERATORS[type(sign)]
            if isinstance(a, Number) and isinstance(b, Number):
                return _constant(apply, a.value, b.value)
            result: Expression = apply(a, b)
            return result
        case ast.Call(ast.Name("I"), [argument]):
            return _tree(argument)
        case ast.Call(ast.Name("log" | "log1p" | "sqrt" as function), [argument]):
            if isinstance(inner := _tree(argument), Number):
                return _constant(getattr(math, function), inner.value)
            return Call(function, inner)
    raise _unreadable(
        "a function takes one argument, made of columns, numbers and + - * / ^. C() takes a "
        "column, and neither it nor spline() goes inside another"
    )


def _constant(function: Callable[..., Any], *numbers: float) -> Number:
    try:
        if math.isfinite(value := function(*numbers)):
            return Number(value)
    except (ArithmeticError, ValueError, TypeError):
        pass
    raise _unreadable("a constant in it is no finite number")


def with_columns(tree: Expression, places: Mapping[int, int]) -> Expression:
    """The tree with its inputs at other places."""
    if isinstance(tree, Input):
        return Input(places[tree.column])

    def moved(field: Any) -> Any:
        if isinstance(field, tuple):
            return tuple(map(moved, field))
        return with_columns(field, places) if isinstance(field, Expression) else field

    return type(tree)(*map(moved, vars(tree).values()))


def _unreadable(cause: str) -> UsageError:
    return UsageError(
        f'Cannot read the formula: {cause}. An example: "log(price) ~ log(area) * district + '
        'spline(age)".'
    )
