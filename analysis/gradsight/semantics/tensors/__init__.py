"""What torch does to tensors: creation, operators, conversions and in-place writes."""
