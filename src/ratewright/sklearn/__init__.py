"""scikit-learn estimators, for pipelines and grid searches. They need `ratewright[sklearn]`."""

from ratewright.sklearn.estimators import GLMClassifier, GLMRegressor

__all__ = ["GLMClassifier", "GLMRegressor"]
