"""Generates the operator tables by running real torch: `python -m tools.operator_table`."""
