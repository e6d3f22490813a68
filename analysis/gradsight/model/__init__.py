"""The data that the layers share: abstract values, the graph, facts and findings."""
