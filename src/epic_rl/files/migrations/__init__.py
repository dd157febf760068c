"""All that knows what an earlier release stored. Private.

A reader passes what it has read through the module for that kind of file, and then sees only today's format.
An upgrade leaves today's format as it is, and changes no file. Its fixtures are in tests/stored.
"""
