"""The output formats of `check`. Each is a function from a `Report` to text."""
