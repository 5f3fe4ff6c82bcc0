"""Insurance pricing with generalized linear models, from policy file to tariff.

The names in __init__.pyi are imported on first use, so that the command line starts quickly and rating
does not load numba.
"""

import lazy_loader as _lazy_loader

from ratewright.execution.fork_guard import install_fork_guard as _install_fork_guard

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

_install_fork_guard()
