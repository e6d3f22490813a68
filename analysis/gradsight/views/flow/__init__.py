"""The picture of the gradient flow to one tensor."""
