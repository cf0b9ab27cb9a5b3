"""Narrow integers that are cut out of words by shifts and masks, as the codes of quantised weights are."""

from tilemlir.passes.analysis.nodes import Elementwise, Load, Node, Reindex, Value, splat_of
from tilemlir.passes.cpu.schedule.patterns import is_computed

# The most values that the function behind a table may have.
_LARGEST_TABLE = 128


def words_behind(value: Value) -> Value | None:
    """The `i32` tile that a narrower one is truncated from, where it is read."""
    while isinstance(value.node, Reindex) and is_computed(value):
        value = value.node.source
    if value.node is None or value.node.name != "arith.trunci" or not is_computed(value) or value.element == "i1":
        return None
    return value.node.operands[0] if value.node.operands[0].element == "i32" else None


def possible_bits(value: Value, depth: int = 8) -> int:
    """A mask of the bits that may be set in some element of an integer tile."""
    node, every = value.node, (1 << 8 * value.itemsize) - 1
    if (number := splat_of(value)) is not None:
        return int(number) & every
    if node is None or not depth:
        return every
    if isinstance(node, Reindex) or node.name in ("arith.trunci", "arith.extui"):
        return possible_bits(node.operands[0], depth - 1) & every
    if node.name in ("arith.andi", "arith.ori", "arith.xori"):
        left, right = (possible_bits(each, depth - 1) for each in node.operands)
        return left & right if node.name == "arith.andi" else left | right
    amount = splat_of(node.operands[1]) if node.name in ("arith.shli", "arith.shrui") else None
    if isinstance(amount, int) and 0 <= amount < 8 * value.itemsize:
        bits = possible_bits(node.operands[0], depth - 1)
        return (bits << amount if node.name == "arith.shli" else bits >> amount) & every
    return every


def is_small_whole_number(value: Value) -> bool:
    """Whether every element of a tile of floats is an integer of at most a byte."""
    while isinstance(value.node, Reindex):
        value = value.node.source
    if (number := value.constant) is not None:
        return abs(number) < 256 and number == int(number)
    if value.node is None or value.node.name not in ("arith.sitofp", "arith.uitofp"):
        return False
    return possible_bits(value.node.operands[0]) < 256


def code_behind(value: Value) -> Value | None:
    """The one `i32` tile of at most four bits that an integer tile is an elementwise function of, if there is one."""
    codes, stack, seen = set(), [value], {value}
    while stack:
        each = stack.pop()
        if splat_of(each) is not None:
            continue
        node = each.node
        is_integer = isinstance(node, Elementwise) and is_computed(each) and each.element[0] == "i" and bool(each.shape)
        if not is_integer or node is None or len(seen) > _LARGEST_TABLE:
            return None
        if each.element == "i32" and possible_bits(each) < 16 and _reads_words(node):
            codes.add(each)
        else:
            stack += (new := set(node.operands) - seen)
            seen |= new
    return codes.pop() if len(codes) == 1 and value not in codes else None


def _reads_words(node: Node) -> bool:
    """Whether it masks a load, or a load that is shifted."""
    source = node.operands[0].node if node.name == "arith.andi" else None
    if source and source.name in ("arith.shrsi", "arith.shrui"):
        source = source.operands[0].node
    return isinstance(source, Load)
