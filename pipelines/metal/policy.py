"""The cost policy of Apple's GPUs. It is uncalibrated: nothing has been timed on one."""

from collections.abc import Mapping

from tilemlir.pipelines.common.gpu_policy import GpuPolicy
from tilemlir.pipelines.cuda import policy

# Those that were fitted on an H100, but for what follows from the design of Apple's cores. A core has 128 lanes of
# arithmetic and no separate matrix unit, so an atom's 512 products keep it busy for 4 cycles. It also has about half
# as much of the memory's bandwidth.
WEIGHTS = policy.WEIGHTS | {"instructions": 0.25, "matrix_steps": 4.0, "memory_lines": 16.0}


def cost_policy(weights: Mapping[str, float]) -> GpuPolicy:
    """Apple does not publish what one core holds, so these are estimates."""
    return GpuPolicy(weights, register_file=53248, most_lanes=3072, shared_bytes=64 << 10)
