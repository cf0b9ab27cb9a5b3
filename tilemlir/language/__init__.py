"""The kernel language. Its rules live here once, over a back end that either records primitives or evaluates them."""

# Tile's operators and the modules behind them import each other, which works when this module comes first.
from tilemlir.language import values  # noqa: F401
