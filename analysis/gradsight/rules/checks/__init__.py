"""One file per rule. Its name is the rule's, and its docstring is the rule's page."""
