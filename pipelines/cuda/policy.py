"""The weights of NVIDIA's GPUs, in cycles. They were fitted to plans that were timed on an H100."""

WEIGHTS = {
    # Of a multiprocessor's units, for each packet.
    "instructions": 0.062,
    "accesses": 2.6,
    "gathered_accesses": 10.0,
    "snapshot_accesses": 1.3,
    "matrix_steps": 2.1,
    "group_steps": 1.0,
    # For each line. Main memory is shared with the other multiprocessors.
    "shared_lines": 3.9,
    "memory_lines": 7.8,
    "split_lines": 2.2,
    "blocks": 100.0,
    # Of the time that one block takes by itself.
    "round_trips": 1600.0,
    "overlapped_trips": 330.0,
    "barriers": 44.0,
    "exchanges": 27.0,
    "serial_instructions": 3.3,
    "instructions_beside_atoms": 2.5,
    "serial_matrix_steps": 2.8,
    "group_products": 390.0,
    "lockstep": 0.12,
    # Added to the rest, where no other block fills the wait.
    "lone_round_trips": 500.0,
    "merges": 3200.0,
    "merged_parts": 60.0,
    "merged_lines": 7.3,
    "pairs": 3700.0,
    "spills": 0.038,
}
