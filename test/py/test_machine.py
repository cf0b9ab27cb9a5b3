"""Descriptions of CPUs."""

import pytest

from tilemlir import machine
from tilemlir.errors import TargetError


@pytest.fixture
def pretend_host(monkeypatch):
    def pretend(*detected):
        monkeypatch.setattr(machine, "_llvm_host", lambda: detected)
        machine.host_cpu.cache_clear()

    yield pretend
    machine.host_cpu.cache_clear()


@pytest.mark.parametrize(
    ("name", "vectors"), [("haswell", (32, 16, False)), ("znver4", (64, 32, True)), ("neoverse-n1", (16, 32, False))]
)
def test_named_cpus_know_their_vectors(name, vectors):
    cpu = machine.find_cpu(name)
    assert (cpu.vector_bytes, cpu.vector_registers, cpu.has_masks) == vectors


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(TargetError, match=r"no CPU named 'pentium'.*haswell.*neoverse-n1"):
        machine.find_cpu("pentium")


def test_a_cpu_runs_here_only_with_all_its_extensions(pretend_host):
    haswell, skylake, arm = map(machine.find_cpu, ("haswell", "skylake-avx512", "neoverse-n1"))
    pretend_host(haswell.triple, "knl", haswell.features + ",+avx512f,-avx512bw")
    assert (haswell.runs_here(), skylake.runs_here(), arm.runs_here()) == (True, False, False)
    assert machine.host_cpu().vector_bytes == 32


@pytest.mark.parametrize(
    ("detected", "message"),
    [
        (("x86_64-unknown-linux-gnu", "ivybridge", "+avx,-avx2,+f16c,-fma"), r"\(ivybridge\) lacks AVX2, FMA"),
        (("riscv64-unknown-linux-gnu", "generic", ""), "this one is riscv64"),
    ],
)
def test_an_unsupported_host_is_refused(pretend_host, detected, message):
    pretend_host(*detected)
    with pytest.raises(TargetError, match=message):
        machine.host_cpu()
    assert not machine.find_cpu("haswell").runs_here()
