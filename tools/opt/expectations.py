"""The `// expected-error {{...}}` comments of `--verify-diagnostics`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilemlir.errors import Error, SourceLocation
from tilemlir.pipelines._diagnostics import Diagnostic

_COMMENT = re.compile(
    r"expected-(?P<severity>error|warning|note|remark)(?P<regex>-re)?\s*"
    r"(?:@(?P<place>[+-]\d{1,9}|above|below|unknown))?\s*\{\{(?P<text>.*)\}\}\s*$"
)
_ATTEMPT = re.compile(r"//\s*(?P<comment>expected-(?:error|warning|note|remark))")


class Expectation(NamedTuple):
    severity: str
    line: int | None
    """None for a diagnostic that has no location."""
    text: str
    pattern: re.Pattern[str]
    comment: SourceLocation

    def matches(self, diagnostic: Diagnostic) -> bool:
        place = None if self.line is None else (self.comment.file, self.line)
        return (
            diagnostic.severity == self.severity
            and (diagnostic.location and diagnostic.location[:2]) == place
            and self.pattern.search(diagnostic.message) is not None
        )


def mismatches(text: str, name: str, diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """An error for each diagnostic that no comment in `text` expects, and for each comment that none meets."""
    unmet = list(_expectations(text, name))
    errors = []
    for diagnostic in diagnostics:
        met = next((each for each in unmet if each.matches(diagnostic)), None)
        if met:
            unmet.remove(met)
        elif not diagnostic.message.startswith("see current operation"):
            message = f"unexpected {diagnostic.severity}: {diagnostic.message}"
            errors.append(Diagnostic("error", message, diagnostic.location))
    return errors + [
        Diagnostic("error", f'expected {each.severity} "{each.text}" was not produced', each.comment) for each in unmet
    ]


def _expectations(text: str, name: str) -> Iterator[Expectation]:
    lines = text.split("\n")
    comments = {number: match for number, line in enumerate(lines, 1) if (match := _COMMENT.search(line))}
    for number, line in enumerate(lines, 1):
        if match := comments.get(number):
            comment = SourceLocation(name, number, match.start() + 1)
            place = match["place"] or "+0"
            target = None if place == "unknown" else number
            if place in ("above", "below"):
                target = number
                while target in comments:
                    target += 1 if place == "below" else -1
            elif target is not None:
                target += int(place)
            pattern = _pattern(match["text"], comment) if match["regex"] else re.compile(re.escape(match["text"]))
            yield Expectation(match["severity"], target, match["text"], pattern, comment)
        elif attempt := _ATTEMPT.search(line):
            form = f"{attempt['comment']}[-re] [@+N, @-N, @above, @below or @unknown] {{{{text}}}}"
            raise Error(f"expected a comment of the form {form}", SourceLocation(name, number, attempt.start() + 1))


def _pattern(text: str, comment: SourceLocation) -> re.Pattern[str]:
    """Text that is literal but for the regular expressions in double braces."""
    parts = re.split(r"\{\{(.*?)\}\}(?!\})", text)
    try:
        return re.compile("".join(f"(?:{part})" if index % 2 else re.escape(part) for index, part in enumerate(parts)))
    except re.error as error:
        raise Error(f"invalid regular expression: {error.msg}", comment) from None
