"""The version numbers that go together in a library. A later macOS loads what was written for an earlier one."""

from typing import NamedTuple

from tilemlir.errors import TargetError


class Versions(NamedTuple):
    macos: int
    air: tuple[int, int]
    language: tuple[int, int]
    container: int
    """The last part of 1.2.x."""
    simdgroup_scope: int
    """What `air.simdgroup.barrier` takes as its scope."""

    @property
    def triple(self) -> str:
        return f"air64_v{self.air[0]}{self.air[1]}-apple-macosx{self.macos}.0.0"


_VERSIONS = {each.macos: each for each in (Versions(14, (2, 6), (3, 1), 7, 1), Versions(26, (2, 8), (4, 0), 9, 4))}


def versions_for(macos: int) -> Versions:
    if macos not in _VERSIONS:
        raise TargetError(f"AIR is written for macOS {' or '.join(map(str, _VERSIONS))}, not for {macos}")
    return _VERSIONS[macos]
