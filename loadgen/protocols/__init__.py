"""Request bodies and stream decoding, on bytes alone.

To add an API, write a module that defines an `Api` (see api.py), and list it in apis.py.
"""
