"""What is particular to Vulkan in its benchmarks."""
