"""The parts of tile-bench. Cases, the method and reports suit any device; a device has a folder of its own."""


class BenchError(Exception):
    """A request that cannot be carried out, or a contender that gave a wrong result."""


def is_cuda(target: str) -> bool:
    return target.partition(":")[0] == "cuda"
