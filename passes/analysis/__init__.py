"""Read-only analyses of Tile IR."""
