"""The planner: chooses among the plans that change speed and not meaning."""
