"""Records a real run as a trace.

It runs in the user's interpreter: Python 3.9 or later, with the standard library, torch 2 and
`gradsight.trace`. It keeps no tensor, graph or Python frame alive.
"""
