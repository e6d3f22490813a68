"""The abstract domain: values, the journaled heap, the live graph, joins and the event log."""
