"""Test LLM serving under agent traffic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from loadgen.errors import BadInput

if TYPE_CHECKING:
    from loadgen.api import Results, compare, load, run

__version__ = "0.2.0.dev0"
__all__ = ["BadInput", "Results", "compare", "load", "run"]


def __getattr__(name: str) -> Any:
    """The interface brings pandas, which the command and its children must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'loadgen' has no attribute '{name}'")
    return getattr(import_module("loadgen.api"), name)
