"""Repeats a forward pass by copying its part of the graph, where running it again would show nothing new."""
