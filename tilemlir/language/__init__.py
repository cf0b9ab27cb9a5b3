"""The kernel language. Its rules live here once, over a back end that either records primitives or evaluates them."""
