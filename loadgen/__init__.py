"""Test LLM serving under agent traffic."""

__version__ = "0.1.0"
