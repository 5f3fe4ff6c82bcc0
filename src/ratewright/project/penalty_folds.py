"""Selecting a penalty's strength by forward-chaining cross-validation, for a project split by time."""

from dataclasses import replace

import numpy as np
import polars as pl

from ratewright.evaluation.cross_validation import cross_validate
from ratewright.model.model import Model
from ratewright.resampling.standard_errors import average_folds


def select_strength_by_time(model: Model, time: str, rule: str) -> Model:
    """Refit `model` at the strength on its path that best predicts each period from the earlier ones.

    `rule` is "min" or "1se". The result's penalty has that strength fixed, and its path has the scores.
    """
    penalty = model.penalty_spec
    penalty_result = model.penalty_result
    if not (penalty and penalty_result and penalty_result.path):
        return model.update()  # No term is penalised, so there is no strength to select.
    penalties = [
        replace(penalty, strength=strength, select=rule) for strength in penalty_result.path["strength"]
    ]
    # cross_validate refits each specification, and uses the fit that comes with it only as a warm start.
    models = {
        str(index): replace(model, spec=replace(model.spec, penalty=candidate))
        for index, candidate in enumerate(penalties)
    }
    fold_results = cross_validate(models, penalty.folds, time=time).folds
    deviances, row_counts = (
        np.array([fold_results.filter(pl.col("model") == name)[column] for name in models], float)
        for column in ("deviance", "n_obs")
    )
    # As in a penalty's random folds, the score is per unit of prior weight.
    weights = row_counts[0] * penalty_result.total_weight / model.n_obs
    scores, errors = average_folds(deviances[:, weights > 0], weights[weights > 0])
    margin = errors[np.argmin(scores)] if rule == "1se" else 0.0
    selected = model.update(penalty=penalties[int(np.argmax(scores <= scores.min() + margin))])
    assert selected.penalty_result
    path = {name: values for name, values in penalty_result.path.items() if name != "aic"}
    path |= {"cv_deviance": scores.tolist(), "cv_std_error": errors.tolist()}
    scored_result = replace(
        selected.penalty_result, path=path, path_coefficients=penalty_result.path_coefficients
    )
    return replace(selected, result=replace(selected.result, penalty_result=scored_result))
