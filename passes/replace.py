"""Finds the ops of given names and replaces them, without visiting the others from Python."""

from collections.abc import Callable, Mapping, Sequence

from mlir import ir, rewrite

# A rule builds an op's replacement at the insertion point and gives its results, or declines with None.
Rule = Callable[[ir.Operation], Sequence[ir.Value] | None]


def find(root: ir.Operation, *names: str) -> list[ir.Operation]:
    """The ops with one of `names` that are nested in `root`, in program order, each after those nested in it.

    MLIR's pattern driver does the walk, which is some fifty times quicker than one in Python.
    """
    found = []

    def note(view: ir.OpView, _: object) -> bool:
        found.append(view.operation)
        return True  # No match: the driver leaves the op alone.

    patterns = rewrite.RewritePatternSet(root.context)
    for name in names:
        patterns.add(name, note)
    rewrite.walk_and_apply_patterns(root, patterns.freeze())
    return found


def replace(operation: ir.Operation, rule: Rule) -> None:
    with ir.InsertionPoint(operation), operation.location:
        values = rule(operation)
    if values is not None:
        for result, value in zip(operation.results, values, strict=True):
            result.replace_all_uses_with(value)
        operation.erase()


def replace_all(root: ir.Operation, rules: Mapping[str, Rule]) -> None:
    """Apply to each op nested in `root` the rule for its name. What the rules build is not visited."""
    for operation in find(root, *rules):
        replace(operation, rules[operation.name])
