"""Access to submodules as attributes of their package, without importing them in advance."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def import_submodule(package_name: str, name: str) -> ModuleType:
    """Import submodule `name` of `package_name`. Raise `AttributeError` if there is none, as `__getattr__` must."""
    if name.startswith("_") or not name.isidentifier() or not find_spec(f"{package_name}.{name}"):
        raise AttributeError(f"module '{package_name}' has no attribute '{name}'")
    return import_module(f"{package_name}.{name}")
