"""The weights of Vulkan devices."""

from tilemlir.pipelines.cuda import policy

WEIGHTS = dict(policy.WEIGHTS)
