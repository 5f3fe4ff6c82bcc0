"""The command that ranks saved models."""

from pathlib import Path

import ratewright as rw
from ratewright.cli.options import AsJson, expand_globs, name_paths
from ratewright.cli.output import get_attributes, print_result
from ratewright.core.errors import OptionError


def compare(*models: Path, criterion: str = "aic", as_json: AsJson = False) -> None:
    """Rank saved models of the same rows, and explain the differences.

    Parameters
    ----------
    models
        Model files from fit.
    criterion
        aic, aicc or bic; qaic for quasi families.
    """
    paths = expand_globs(models)
    if len(paths) < 2:
        raise OptionError("Give at least two model files: ratewright compare first.json second.json.")
    result = rw.compare({name: rw.load(path) for name, path in name_paths(paths).items()}, criterion)
    print_result(result, get_attributes(result, "best", "criterion", "table", "notes"), as_json)
