"""The process that analyses for the language server, so that the protocol never waits for it."""
