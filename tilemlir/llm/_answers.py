"""Turns tokens into text as they come."""

from collections.abc import Sequence

from tilemlir.llm._tokenizer import Tokenizer


class Answer:
    """It holds back a character whose tokens have not all come, and text that may be the start of a stop."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str], continued: Sequence[int]) -> None:
        """`continued` are the tokens of the text that it carries on, if any."""
        self._decode, self._stops = tokenizer.decode, stops
        self._known = list(continued)
        """The last tokens that gave text. How the next are spaced may depend on them."""
        self._new: list[int] = []
        self._held = ""
        self.has_stopped = False

    def add(self, token: int | None) -> str:
        """The text that is now certain. None stands for the end."""
        if self.has_stopped:
            return ""
        self._new += [] if token is None else [token]
        text = self._decode(self._known + self._new)[len(self._decode(self._known)) :]
        if token is not None and (not text or text.endswith("\N{REPLACEMENT CHARACTER}")):
            return ""
        self._known, self._new, text = self._new, [], self._held + text
        if places := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_stopped = True
            return text[: min(places)]
        begun = [
            n for stop in self._stops for n in range(1, len(stop)) if token is not None and text.endswith(stop[:n])
        ]
        certain = len(text) - max(begun, default=0)
        self._held = text[certain:]
        return text[:certain]
