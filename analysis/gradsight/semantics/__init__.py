"""What torch and other libraries do to abstract values."""
