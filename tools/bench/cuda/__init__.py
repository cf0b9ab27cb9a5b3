"""An NVIDIA GPU as a device of tile-bench. Only worker processes touch it, since a failed kernel spoils its process."""
