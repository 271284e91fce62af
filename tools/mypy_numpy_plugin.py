"""A mypy plugin that infers each array argument of a NumPy call once.

NumPy's functions and operators have dozens of overloads, and mypy infers the arguments again for each one. The cost is
therefore exponential in the nesting depth: one line of array arithmetic can take a minute. The type of an array
argument does not depend on the overload, so this plugin caches it. Every overload is still checked against that type,
and an argument that contains a type error is not cached, so mypy reports the error as usual.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import cast

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression
from mypy.plugin import FunctionSigContext, MethodSigContext, Plugin
from mypy.types import AnyType, FunctionLike, Instance, LiteralType, Type, UnionType, get_proper_type

type SignatureContext = FunctionSigContext | MethodSigContext

COMPOUND_EXPRESSIONS = (
    nodes.CallExpr,
    nodes.ComparisonExpr,
    nodes.ConditionalExpr,
    nodes.IndexExpr,
    nodes.ListComprehension,
    nodes.OpExpr,
    nodes.UnaryExpr,
)


def is_numpy_name(fullname: str) -> bool:
    return fullname.startswith("numpy.")


def is_context_independent(inferred_type: Type) -> bool:
    """Return whether an expression of this type has it in any argument position, unlike `[]` or a lambda."""
    proper_type = get_proper_type(inferred_type)
    if isinstance(proper_type, Instance):
        return is_numpy_name(proper_type.type.fullname) or all(map(is_context_independent, proper_type.args))
    if isinstance(proper_type, UnionType):
        return all(map(is_context_independent, proper_type.items))
    return isinstance(proper_type, AnyType | LiteralType)


def find_compound_expressions(expressions: Iterable[Expression]) -> Iterator[Expression]:
    """Yield the compound expressions among `expressions`, including those inside list and tuple literals."""
    for expression in expressions:
        if isinstance(expression, nodes.ListExpr | nodes.TupleExpr):
            yield from find_compound_expressions(expression.items)
        elif isinstance(expression, COMPOUND_EXPRESSIONS):
            yield expression


def override_type(checker: TypeChecker, argument: Expression) -> None:
    """Infer the type of `argument`, and make mypy reuse it if it is free of errors."""
    overrides = checker.expr_checker.type_overrides
    overrides.pop(argument, None)
    outer_count = len(overrides)
    with checker.msg.filter_errors(filter_deprecated=True) as watcher:
        inferred_type = checker.expr_checker.accept(argument)
    # The overrides of subexpressions would be stale in the next pass over a loop or a lambda.
    while len(overrides) > outer_count:
        overrides.popitem()
    if not watcher.has_new_errors() and not checker.current_node_deferred and is_context_independent(inferred_type):
        overrides[argument] = inferred_type


class NumpyArgumentCachePlugin(Plugin):
    current_call: nodes.Context | None = None
    first_signature: FunctionLike | None = None

    def get_function_signature_hook(self, fullname: str) -> Callable[[SignatureContext], FunctionLike] | None:
        return self.cache_argument_types if is_numpy_name(fullname) else None

    get_method_signature_hook = get_function_signature_hook

    def cache_argument_types(self, context: SignatureContext) -> FunctionLike:
        # The hook runs once for each overload before mypy checks any of them. Only the first run infers the types.
        call, signature = context.context, context.default_signature
        if call is not self.current_call or signature == self.first_signature:
            for argument in find_compound_expressions(argument for group in context.args for argument in group):
                override_type(cast(TypeChecker, context.api), argument)
            self.current_call, self.first_signature = call, signature
        return signature


def plugin(version: str) -> type[Plugin]:
    return NumpyArgumentCachePlugin
