"""Hands out the pages of a cache, and finds those that already hold the start of a text."""

import array
import hashlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable

PAGE_SIZE = 16
_LEAST_PAGES = 64


class Text:
    """A sequence of tokens, and its place in the cache."""

    def __init__(self, tokens: Iterable[int]) -> None:
        self.tokens = array.array("i", tokens)
        self.pages = array.array("i")
        self.cached = 0
        """How many of the tokens the pages hold."""
        self.digests = [b""]
        """Of the tokens before each page."""

    def digest(self, pages: int) -> bytes:
        """Of the tokens in the first pages."""
        while (done := len(self.digests) - 1) < pages:
            tokens = self.tokens[done * PAGE_SIZE : (done + 1) * PAGE_SIZE]
            self.digests.append(hashlib.sha256(self.digests[-1] + tokens.tobytes()).digest())
        return self.digests[pages]


class Pages:
    """A full page never changes, so texts that start alike share it. It is kept until its room is needed."""

    def __init__(self, resize: Callable[[int], None]) -> None:
        self.count, self._resize = 0, resize
        self._users = Counter[int]()
        self._free = OrderedDict[int, None]()
        """In the order in which they are given out."""
        self._by_digest: dict[bytes, int] = {}
        self._digests: dict[int, bytes] = {}

    def reuse(self, text: Text, most: int) -> None:
        """Gives a new text the pages that hold up to that many of its tokens."""
        while text.cached + PAGE_SIZE <= most:
            if (page := self._by_digest.get(text.digest(len(text.pages) + 1))) is None:
                return
            self._free.pop(page, None)
            self._give(page, text)
            text.cached += PAGE_SIZE

    def reserve(self, wanted: Iterable[tuple[Text, int]]) -> None:
        """Gives each text the pages for that many tokens."""
        takers = [text for text, tokens in wanted for _ in range(len(text.pages), -(-tokens // PAGE_SIZE))]
        if (missing := len(takers) - len(self._free)) > 0:
            self._resize(count := max(self.count + missing, self.count * 3 // 2, _LEAST_PAGES))
            for page in reversed(range(self.count, count)):
                self._make_free(page)
            self.count = count
        for text in takers:
            page, _ = self._free.popitem(last=False)
            if page in self._digests:
                del self._by_digest[self._digests.pop(page)]
            self._give(page, text)

    def forget(self) -> None:
        """Lets no later text find a page that has been filled so far."""
        self._by_digest.clear()
        self._digests.clear()

    def publish(self, text: Text) -> None:
        """Lets later texts find the pages that this one has filled."""
        for number, page in enumerate(text.pages[: text.cached // PAGE_SIZE], 1):
            if self._by_digest.setdefault(digest := text.digest(number), page) == page:
                self._digests[page] = digest

    def release(self, text: Text) -> None:
        """The last pages go first, since no page is found without those before it."""
        while text.pages:
            self._users[page := text.pages.pop()] -= 1
            if not self._users[page]:
                self._make_free(page)
        text.cached = 0

    def _give(self, page: int, text: Text) -> None:
        self._users[page] += 1
        text.pages.append(page)

    def _make_free(self, page: int) -> None:
        self._free[page] = None
        self._free.move_to_end(page, last=page in self._digests)
