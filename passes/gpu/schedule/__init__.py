"""How a planned kernel runs where each lane is a thread: which lanes hold what, and what goes through memory.

A tile stays in the registers of the lanes that computed it. It gets a snapshot only if a reader wants it in other
lanes, or if it is too large. Resource admission, costing and lowering all read one `Schedule`.
"""
