"""The weights of NVIDIA's GPUs, in cycles. They were fitted to plans that were timed on an H100.

Calibration has no case that `mma.sync` or the latency of a small launch bounds, so it cannot tell four of them. The
three that count steps of matrix units are the hardware's rates, and "serial_instructions" is from a fit on an H200.
"""

WEIGHTS = {
    # Of a multiprocessor's units, for each packet.
    "instructions": 0.0492,
    "accesses": 3.12,
    "gathered_accesses": 8.58,
    "snapshot_accesses": 1.06,
    "matrix_steps": 2.1,
    "group_steps": 1.0,
    # For each line. Main memory is shared with the other multiprocessors.
    "shared_lines": 4.02,
    "memory_lines": 9.69,
    "split_lines": 2.64,
    "blocks": 164.0,
    # Of the time that one block takes by itself.
    "round_trips": 1850.0,
    "overlapped_trips": 270.0,
    "barriers": 40.7,
    "exchanges": 49.9,
    "serial_instructions": 3.3,
    "instructions_beside_atoms": 1.43,
    "serial_matrix_steps": 6.4,
    "group_products": 186.0,
    "lockstep": 0.105,
    # Added to the rest, where no other block fills the wait.
    "lone_round_trips": 328.0,
    "merges": 2690.0,
    "merged_parts": 45.0,
    "merged_lines": 6.95,
    "pairs": 4260.0,
    "spills": 0.016,
}
