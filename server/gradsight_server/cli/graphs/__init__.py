"""The formats in which `gradsight graph` draws a flow."""
