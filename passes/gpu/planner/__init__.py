"""The parts of the planner that differ where each lane is a thread: the plans to try, and the work to count."""
