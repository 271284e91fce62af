"""The versions of the software that a model was fitted with."""

import platform
from functools import cache
from importlib.metadata import distributions

PACKAGES = ("flowop", "torch", "numpy", "scipy", "safetensors", "h5py", "xarray", "pandas", "pyvista")


@cache
def read_versions() -> dict[str, str]:
    """Return the version of Python, and of each of `PACKAGES` that is installed."""
    installed = {name: next(iter(distributions(name=name)), None) for name in PACKAGES}
    versions = {name: distribution.version for name, distribution in installed.items() if distribution}
    return {"python": platform.python_version(), **versions}
