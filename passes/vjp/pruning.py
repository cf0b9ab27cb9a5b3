"""Drops the carries, ordered loads and stores whose values nothing needs."""

from collections.abc import Callable, Iterable

from tilemlir.passes.vjp.algebra import rewrite
from tilemlir.passes.vjp.terms import WRITES, Array, Loop, Term, make


class Needs:
    """What some terms need. A write to an array that `is_private` counts only once that array is loaded."""

    def __init__(self, roots: Iterable[Term], is_private: Callable[[Array], bool]) -> None:
        self.terms: set[Term] = set()
        self.carries: dict[Term, set[int]] = {}
        self._is_private = is_private
        self._loaded: set[Array] = set()
        self._waiting: dict[object, list[Term]] = {}
        self._binders: dict[Term, list[tuple[Term, int]]] = {}
        self._pending = list(roots)
        while self._pending:
            if (term := self._pending.pop()) not in self.terms:
                self.terms.add(term)
                self._visit(term)

    def _visit(self, term: Term) -> None:
        if term.op == "for":
            self._pending += [each for each in term.args if not each.is_fetch and not self._waits(each)]
        elif term.op == "loop":
            loop = Loop.of(term)
            self.carries.setdefault(term, set())
            self._pending += (loop.count, loop.index, *(loop.carries[:1] if loop.kind == "until" else ()))
            for number, carry in enumerate(loop.carries):
                self._binders.setdefault(carry, []).append((term, number))
                if carry in self.terms:
                    self._carry(term, number, loop.kind != "if")
        else:
            self._pending += term.parts
            for binder, number in self._binders.get(term, ()):
                self._carry(binder, number, binder.info != "if")
            if term.op == "result" and term.args[0].op == "loop":
                self._carry(term.args[0], Loop.of(term).number(term), True)
            if term.op == "load":
                self._loaded.add(term.info.array)
                self._pending += self._waiting.pop(term.info.array, ())

    def _carry(self, term: Term, number: int, is_updated: bool) -> None:
        loop = Loop.of(term)
        self._pending += (loop.initial[number], *loop.carries[number].dims)
        if is_updated:
            self.carries.setdefault(term, set()).add(number)
            self._pending.append(loop.yields[number])

    def _waits(self, statement: Term) -> bool:
        array = statement.info.array if statement.op in WRITES else None
        if array is None or not self._is_private(array) or array in self._loaded:
            return False
        self._waiting.setdefault(array, []).append(statement)
        return True


def pruned(roots: Iterable[Term], is_private: Callable[[Array], bool] = lambda _: False) -> list[Term]:
    needs = Needs(roots := list(roots), is_private)

    def change(old: Term, new: Term) -> Term:
        if old.op == "loop" and old in needs.carries:
            loop, updated = Loop.of(new), needs.carries[old]
            read = [number for number, each in enumerate(Loop.of(old).carries) if each in needs.terms]
            yields = tuple(loop.yields[n] if n in updated else carry for n, carry in enumerate(loop.carries))
            return loop._replace(yields=yields).keeping({*read, *updated}).term
        if old.op == "for":
            body = [each for was, each in zip(old.args[1:], new.args[1:], strict=True) if was in needs.terms]
            return make("for", (new.args[0], *filter(has_work, body)))
        return new

    return list(filter(has_work, rewrite(roots, change, needs.terms.__contains__)))


def has_work(statement: Term) -> bool:
    return statement.op != "for" or len(statement.args) > 1
