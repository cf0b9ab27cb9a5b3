"""Reverse-mode differentiation of Tile IR.

`reading` turns a kernel into the expressions of `terms`. `online` prepares its loops and maxima, `reverse` applies the
`rules` to each root, `gathering` and `placing` decide which program adds up each gradient, and `writing` makes Tile IR
again. `differentiate` runs them in that order.
"""
