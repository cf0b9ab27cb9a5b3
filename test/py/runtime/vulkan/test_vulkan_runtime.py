"""The Vulkan driver, on whatever device is present."""

import ctypes
import dataclasses
import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runtime_harness import run_python
from support import assert_same, normal, output, run
from vulkan_harness import device, on_device, validate

import tilemlir as tm
from tilemlir import ops
from tilemlir.hardware.vulkan import find_gpu
from tilemlir.runtime import cache
from tilemlir.runtime.vulkan import api, code, heap, loader, pipelines, probes, structs
from tilemlir.runtime.vulkan import queue as queues
from tilemlir.runtime.vulkan.device import Buffer, Device
from tilemlir.runtime.vulkan.physical import PhysicalDevice
from tilemlir.tools import references

OPEN = """
    import numpy as np, tilemlir as tm
    def attempt():
        try:
            print(tm.to_device(np.arange(3), "vulkan").numpy(), flush=True)
        except tm.TargetError as error:
            print(error.cause, flush=True)
"""


@tm.kernel
def double(x, out):
    for i in tm.parallel(tm.tiles(x.shape[0], 32)):
        out[i] = 2 * x[i]


@tm.kernel
def count(limits, out):
    for i in tm.parallel(limits.shape[0]):
        state = tm.zeros((), tm.u32)
        for _ in tm.serial(limits[i]):
            state = state * 5 + 1
        out[i] = state


@tm.kernel
def weigh(arrays, factors, out):
    for i in tm.parallel(tm.tiles(out.shape[0])):
        out[i] = sum(array[i] * factor for array, factor in zip(arrays, factors, strict=True))


def test_parameters_may_outnumber_the_push_constants():
    arrays = [np.arange(50.0, dtype=np.float32) + n for n in range(24)]
    with on_device():
        on_gpu, outs = tuple(tm.to_device(each, "vulkan") for each in arrays), []
        for first in (1, 7):  # The second launch must not change the words of the first.
            outs.append(tm.empty(50, like=on_gpu[0]))
            weigh(on_gpu, tuple(float(first + n) for n in range(24)), outs[-1])
    for first, out in zip((1, 7), outs, strict=True):
        assert_same(out.numpy(), sum(each * (first + n) for n, each in enumerate(arrays)))


def test_a_device_without_f64_has_the_host_work_out_python_floats():
    @tm.kernel
    def shift(x, out, a: float, b: float):
        for i in tm.parallel(tm.tiles(x.shape[0])):
            out[i] = x[i] + (a - b) / x.shape[0]

    x = normal(8)
    with on_device(floats=32, keeps_specials=32, keeps_subnormals=0, rounds_to_even=0):
        assert_same(run(shift, x, output(8), 1e12 + 4, 1e12), x + np.float32(0.5))
        with pytest.raises(tm.TargetError, match="cannot compute in f64"):
            shift(x.astype(np.float64), x.copy(), 1.0, 2.0)


def test_a_grid_may_be_larger_than_the_device_allows():
    x = normal(100_001)
    with on_device(max_blocks=7):
        assert_same(run(double, x, output(len(x))), 2 * x)


def test_a_long_loop_is_right_or_an_error():
    def expected(trips):
        return (pow(5, trips, 4 << 32) - 1) // 4

    with on_device() as gpu:
        for trips in (60_000, *range(65_530, 65_538), 70_000, 3):
            try:
                assert run(count, np.array([trips]), output(1, np.uint32))[0] == expected(trips)
            except tm.TargetError as error:
                assert gpu.cuts_loops and trips > 65_000 and "cut a kernel short" in error.cause


def test_a_loop_that_is_cut_short_leaves_arrays_on_the_device_as_they_were():
    with on_device() as gpu:
        if not gpu.cuts_loops:
            pytest.skip("this driver runs every loop to its end")
        out = tm.to_device(np.arange(7, dtype=np.uint32), "vulkan")
        with pytest.raises(tm.TargetError, match="cut a kernel short"):
            count(tm.to_device(np.array([3, 70_000]), "vulkan"), out[5:1:-2])
        with tm.Graph() as step:
            count(tm.to_device(np.array([3, 2]), "vulkan"), out[:2])
            count(tm.to_device(np.array([3, 70_000]), "vulkan"), out[5:1:-2])
        with pytest.raises(tm.TargetError, match="cut a kernel short"):
            step()
        assert out.numpy().tolist() == list(range(7))
        count(tm.to_device(np.array([3, 2]), "vulkan"), out[5:1:-2])
        assert out.numpy().tolist() == [0, 1, 2, 6, 4, 31, 6]


@pytest.mark.parametrize("facts", [{}, {"aliases_shared": False}], ids=str)
@pytest.mark.parametrize("dtype", [tm.f32, tm.f16, tm.bf16, tm.i8], ids=str)
def test_shared_memory_holds_every_width(dtype, facts):
    a, b = (np.round(3 * normal(*shape)).astype(dtype.numpy) for shape in ((21, 40), (40, 19)))
    with on_device(**facts):
        found = ops.matmul(a, b, out=np.empty((21, 19), np.float32))
    assert_same(found, references.expected("matmul", a.astype(float), b.astype(float))[0].astype(np.float32))


def test_copies_may_be_larger_than_the_staging_buffer():
    device()
    x = np.random.default_rng(0).integers(0, 256, 2 * queues.STAGING_BYTES + 77, np.uint8)
    arrays = [tm.to_device(x[start:], "vulkan") for start in (0, 13, len(x) - 5)]
    for start, array in zip((0, 13, len(x) - 5), arrays, strict=True):
        assert np.array_equal(array.numpy(), x[start:])


def test_memory_is_used_again_and_given_back(monkeypatch):
    with device().queue_for() as queue:
        first = queue.allocate(200 << 20)
        queue.free(first)
        assert queue.allocate(200 << 20) == first
        queue.zero(first, 1 << 20)
        queue.free(first)
        monkeypatch.setattr(queues, "KEPT_BYTES", 0)
        queue.synchronize()
        assert not queue._heap.unused()
        with pytest.raises(tm.LaunchError, match="cannot be allocated"):
            queue.allocate(1 << 45)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(-9, -1) | st.integers(1, 999) | st.integers(1, 100 << 20), max_size=40))
def test_the_heap_gives_out_aligned_parts_that_never_overlap(steps):
    buffers, parts = [], []

    def create(size):
        buffers.append(Buffer(len(buffers), 0, buffers[-1].address + buffers[-1].size if buffers else 16, size))
        return buffers[-1]

    memory = heap.Heap(create)
    for step in steps:
        if step > 0:
            start = memory.allocate(step)
            number, offset = memory.locate(start + step - 1)
            assert start % 256 == 0 and step <= offset + 1 <= buffers[number].size
            assert all(start + step <= other or other + size <= start for other, size in parts)
            parts.append((start, step))
        elif parts:
            memory.free(parts.pop(step % len(parts))[0])
    for start, _ in parts:
        memory.free(start)
    assert memory.unused() == buffers


def test_timestamps_cover_the_queued_work():
    with device().queue_for() as queue:
        address = queue.allocate(1 << 20)
        seconds = queue.time(lambda: queue.zero(address, 1 << 20))
        byte = ctypes.c_uint8(1)
        queue.download(ctypes.addressof(byte), address + 99, 1)
        queue.free(address)
    assert seconds > 0 and byte.value == 0


def test_a_pipeline_is_made_from_what_the_last_process_saved(monkeypatch, tmp_path):
    """Some drivers save only a header, which is normally not worth a file."""
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pipelines, "_CACHE_HEADER_BYTES", 0)
    with on_device(), device().queue_for() as queue:
        (shader,) = code.unpack(double.compile(normal(9), normal(9))._executable.artifact.code)
        with (
            mock.patch.object(cache, "write", wraps=cache.write) as write,
            mock.patch.object(queue.device, "create", wraps=queue.device.create) as create,
        ):
            queue.function(shader), queue.function(shader)
    ((_, saved),) = (each.args for each in write.call_args_list)
    sizes = [each.args[1].initialDataSize for each in create.call_args_list if each.args[0] == "PipelineCache"]
    assert sizes == [0, len(saved)]


def lanes_with(columns, order):
    """Answers the probe of matrices as a device would whose lanes hold the elements that `order` gives."""

    def answer(shader, _):
        validate(shader.spirv)
        lanes = []
        for lane in range(32):
            r, c = lane // 4, 2 * (lane % 4)
            a = [
                16 * row + column + n
                for row, column in ((r, c), (r + 8, c), (r, c + 8), (r + 8, c + 8))
                for n in (0, 1)
            ]
            b = [columns * k + r + atom for atom in range(0, columns, 8) for k in (c, c + 1, c + 8, c + 9)]
            totals = [
                columns * row + c + n + atom for atom in range(0, columns, 8) for row in (r, r + 8) for n in (0, 1)
            ]
            words = [word for each in (a, b, totals) for word in (len(each), *order(lane, each))]
            lanes.append(np.array(words, np.uint32).tobytes())
        return lanes

    return answer


@pytest.mark.parametrize(("format", "columns"), [("f16", 8), ("bf16", 16)])
def test_the_probe_takes_only_layouts_that_match_lane_for_lane(format, columns):
    own = "01234567"[: columns // 2]
    assert probes.matrix_order(format, columns, lanes_with(columns, lambda _, own: own)) == f"01234567 {own} {own}"
    assert (
        probes.matrix_order(format, columns, lanes_with(columns, lambda _, own: own[1:] + own[:1]))
        == f"12345670 {own[1:]}0 {own[1:]}0"
    )
    assert probes.matrix_order(format, columns, lanes_with(columns, lambda lane, own: own[:: 1 if lane else -1])) == ""
    assert (
        probes.matrix_order(
            format, columns, lanes_with(columns, lambda lane, own: [len(own) * lane + n for n in range(len(own))])
        )
        == ""
    )


def test_code_for_another_device_is_refused():
    present, x = device().gpu, normal(9)
    other = dataclasses.replace(find_gpu("generic"), subgroup_size=64 if present.subgroup_size < 64 else 32)
    with on_device(**vars(other)):
        compiled = double.compile(x, x.copy())
    with pytest.raises(tm.TargetError, match=r"code for generic cannot run on .*subgroup_size"):
        compiled(x, x.copy())


def test_a_missing_loader_is_named(monkeypatch):
    monkeypatch.setattr(loader, "LIBRARY", "libno-such-vulkan.so")
    with pytest.raises(tm.TargetError, match="install libvulkan1"):
        loader.entry_point.__wrapped__()


def test_a_mac_looks_where_the_loader_is_installed(monkeypatch):
    def load(path):
        if path != f"/opt/homebrew/lib/{loader.LIBRARY}":
            raise OSError("no such file")
        return library

    library = mock.Mock()
    monkeypatch.setattr(loader, "sys", mock.Mock(platform="darwin"))
    monkeypatch.setattr(ctypes, "CDLL", load)
    assert loader.entry_point.__wrapped__() is library.vkGetInstanceProcAddr


def test_a_portability_driver_is_found(tmp_path):
    """lavapipe passes for one, through the same line that MoltenVK has in its manifest."""
    if not (found := sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))):
        pytest.skip("lavapipe is not installed")
    manifest = json.loads(found[-1].read_text()) | {"file_format_version": "1.0.1"}
    manifest["ICD"]["is_portability_driver"] = True
    (path := tmp_path / "icd.json").write_text(json.dumps(manifest))
    variables = {"VK_DRIVER_FILES": path, "VK_ICD_FILENAMES": path, "TILEMLIR_VULKAN_DEVICE": ""}
    assert run_python(f"{OPEN}\n    attempt()", **variables) == "[0 1 2]"


def test_a_device_with_the_portability_subset_is_opened_with_it():
    def with_subset(function, element, *arguments):
        subset = [element(extensionName=b"VK_KHR_portability_subset")] if element is structs.ExtensionProperties else []
        return listed(function, element, *arguments) + subset

    with device().queue_for() as queue:
        present, listed = queue.device, api.listed
    with mock.patch.object(api, "listed", with_subset):
        physical = PhysicalDevice(present.instance, present.physical.handle)
    with mock.patch.object(api, "created") as created:
        Device(present.instance, physical)
    info = created.call_args.args[2]
    names = (ctypes.c_char_p * info.enabledExtensionCount).from_address(info.ppEnabledExtensionNames)
    assert b"VK_KHR_portability_subset" in list(names) and not physical.lacks


def test_drivers_that_abort_beside_mlir_are_loaded_apart(monkeypatch, tmp_path):
    device()
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(loader, "_TRIAL", "import os; os.write(2, b'LLVM ERROR'); os.abort()")
    monkeypatch.chdir(tmp_path)
    with mock.patch.object(loader, "_isolated", side_effect=lambda: ctypes.CDLL(loader.LIBRARY)) as isolated:
        loader.entry_point.__wrapped__()
        monkeypatch.setattr(loader, "_TRIAL", "")
        loader.entry_point.__wrapped__()  # The answer is kept.
        assert isolated.call_count == 2
        monkeypatch.setenv("VK_DRIVER_FILES", "others")
        loader.entry_point.__wrapped__()
        assert isolated.call_count == 2


def test_a_missing_driver_or_device_is_named(tmp_path):
    name, nothing = device().gpu.name, str(tmp_path / "none.json")
    script = f"""{OPEN}
    import os
    for variables in (dict(VK_DRIVER_FILES={nothing!r}, VK_ICD_FILENAMES={nothing!r}),
                      *(dict(TILEMLIR_VULKAN_DEVICE=each) for each in ("no such", "99", {name[:6].upper()!r}))):
        before = dict(os.environ)
        os.environ.update(variables)
        attempt()
        os.environ.clear(), os.environ.update(before)
    """
    no_driver, no_name, no_number, found = run_python(script).splitlines()
    assert "mesa-vulkan-drivers" in no_driver and name in no_name and name in no_number and found == "[0 1 2]"


def test_a_fork_may_use_the_device_only_if_its_parent_has_not():
    device()
    script = f"""{OPEN}
    import os
    for _ in range(2):
        if not (child := os.fork()):
            attempt()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        attempt()
    """
    first_child, parent, second_child, again = run_python(script).splitlines()
    assert first_child == parent == again == "[0 1 2]" and '"spawn"' in second_child


def test_what_the_validation_layer_finds_is_an_error():
    if os.environ.get("TILEMLIR_VULKAN_VALIDATE", "0") in ("", "0"):
        pytest.skip("TILEMLIR_VULKAN_VALIDATE is not set")
    with device().queue_for() as queue:
        address = queue.allocate(256)
        queue.zero(address, 256)
        with mock.patch.object(queue._batches, "ordered", queue._batches.current):  # With no barrier.
            queue.zero(address, 256)
        with pytest.raises(tm.LaunchError, match=r"WRITE.AFTER.WRITE"):
            queue.synchronize()
        queue.free(address)
