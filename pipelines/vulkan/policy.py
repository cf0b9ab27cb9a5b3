"""The weights of Vulkan devices. They are CUDA's, which rank plans well enough on the same GPU."""

from tilemlir.pipelines.cuda.policy import WEIGHTS

__all__ = ["WEIGHTS"]
