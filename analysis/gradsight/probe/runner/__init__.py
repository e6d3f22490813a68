"""Runs in the user's interpreter: Python 3.9 or later, the standard library and any torch 2.

Of the rest of gradsight it imports only the recorder and the trace.
"""
