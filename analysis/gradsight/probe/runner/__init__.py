"""Runs in the user's interpreter: Python 3.9 or later, the standard library and any torch 2.

It is loaded on its own, without the rest of gradsight, so its imports of itself are relative.
"""
