"""What other libraries do with tensors and modules; one small file each."""
