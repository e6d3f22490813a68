"""What a program did to its tensors, as frozen data. Standard library only, so a real run can load it."""
