"""Import ratewright with coverage instrumentation."""

from importlib import import_module
from pathlib import Path

import atheris

import ratewright as rw


def import_instrumented():
    """Instrument the modules that a fit imports, except those with kernels, which numba could not compile."""
    package_directory = Path(rw.__file__).parent
    module_names = {
        path: ".".join(path.relative_to(package_directory.parent).with_suffix("").parts)
        for path in package_directory.rglob("*.py")
    }
    kernel_modules = [
        name for path, name in module_names.items() if "execution.jit" in path.read_text("utf-8")
    ]
    with atheris.instrument_imports(include=["ratewright"], exclude=kernel_modules):
        import_module("ratewright.model.model")
