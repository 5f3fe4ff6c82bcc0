"""Altair charts. Each draws a small table, which is its `.data`, and saves with `.save("chart.png")`."""

from ratewright.plot.diagnostics import (
    calibration,
    cost,
    double_lift,
    lift,
    lorenz,
    mean_variance,
    one_way,
    qq,
    residuals,
    roc,
)
from ratewright.plot.selection import comparison, cross_validation, frontier, impact, path, profile, trail
from ratewright.plot.terms import curve, interaction, relativities

__all__ = [
    "calibration",
    "comparison",
    "cost",
    "cross_validation",
    "curve",
    "double_lift",
    "frontier",
    "impact",
    "interaction",
    "lift",
    "lorenz",
    "mean_variance",
    "one_way",
    "path",
    "profile",
    "qq",
    "relativities",
    "residuals",
    "roc",
    "trail",
]
