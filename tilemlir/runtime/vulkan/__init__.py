"""Runs SPIR-V on a Vulkan device."""
