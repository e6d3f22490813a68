"""A process that analyses for another: the language server keeps one, and `check` a pool of them."""
