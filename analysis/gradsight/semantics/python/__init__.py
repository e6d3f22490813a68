"""Python's built-in types and the parts of the standard library that carry tensors."""
