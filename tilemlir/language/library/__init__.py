"""Operations that are written over gather, elementwise work and reductions. They add no primitive."""
