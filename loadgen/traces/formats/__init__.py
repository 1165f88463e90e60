"""One module for each format of trace. `registry.py` lists them."""
