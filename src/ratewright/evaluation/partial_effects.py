"""Each term's partial effect as a table to draw: its levels, its curve, or the grid of an interaction."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import ndimage

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.columns import ColumnBatch, convert_to_floats
from ratewright.core.errors import OptionError
from ratewright.core.option_checks import check_choice
from ratewright.design.design_info import DesignInfo, TermInfo
from ratewright.design.terms.base import Term
from ratewright.evaluation.comparability import check_model
from ratewright.evaluation.labels import resolve_label
from ratewright.evaluation.small_cells import SmallCells
from ratewright.formula.evaluation import evaluate_expression
from ratewright.formula.syntax import Name, list_column_names
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk

MAX_TITLE_LENGTH = 40
CONFIDENCE_LEVEL = 0.95
# The grid points of a number: alone, on the x axis of an interaction, as its series, and in a surface.
CURVE_POINTS = 80
INTERACTION_POINTS = 40
SERIES_POINTS = 3
SURFACE_POINTS = 25
# A surface also shows empty cells in gaps of up to twice this many cells between cells with rows.
CLOSING_RADIUS = 2


@dataclass(frozen=True, eq=False)
class PartialEffect:
    """The effect of `term`, which is None for a fixed factor. The first of `variables` is the x axis."""

    model: Model
    label: str
    term: TermInfo | None
    variables: list[Term]
    get_all_relativities: Callable[[], pl.DataFrame]
    small_cells: SmallCells

    @property
    def title(self) -> str:
        """The label, or the variables' inputs if the label is too long to read, as those from `auto` are."""
        is_short = len(self.label) <= MAX_TITLE_LENGTH
        return self.label if is_short else " by ".join(variable.key for variable in self.variables)

    @property
    def columns(self) -> set[str]:
        """The data columns that the term reads."""
        return {name for variable in self.variables for name in list_column_names(variable.input)}

    @property
    def relativities(self) -> pl.DataFrame:
        """The term's rows of `Model.relativities`."""
        return self.get_all_relativities().filter(term=self.label).drop("term")

    @cached_property
    def is_suppressed(self) -> BoolArray:
        """Which rows of `relativities` belong to small cells, and must not be shown."""
        if self.term is None:
            return np.zeros(self.relativities.height, bool)
        return self.small_cells.find_table_rows(self.term)

    @property
    def absorbed_terms(self) -> list[str]:
        """The other terms that this one's curve includes, as the curve of age includes I(age^2)."""
        first, *others = self.variables
        return [] if others else [variable.label for variable in _find_absorbed(self.model.design, first)]

    @property
    def parent_term(self) -> str | None:
        """The term whose curve includes this one."""
        design = self.model.design
        first, *others = self.variables
        if others or isinstance(first.input, Name):
            return None
        parents = (
            main for main in _list_numeric_main_effects(design) if first in _find_absorbed(design, main)
        )
        return next((parent.label for parent in parents), None)

    @cached_property
    def table(self) -> pl.DataFrame:
        """The `effect` (a ratio where the link has one), with the 95% limits `lower` and `upper`.

        One factor has a row for each `level`. Otherwise `x` or `level` is the first variable, and `y` (a
        second number) or `series` the rest, and the effect includes the terms within this one. A surface
        has only the cells near the model's rows, if it has them. Suppressed cells are left out.
        """
        model = self.model
        first, *others = self.variables
        if first.is_categorical and not others:
            effect = "relativity" if model.link.ratio_name else "estimate"
            shown = self.relativities.filter(~self.is_suppressed)
            return shown.select("level", "base", "exposure", "lower", "upper", effect=effect)
        is_surface = len(others) == 1 and not (first.is_categorical or others[0].is_categorical)
        if is_surface:
            axes = [variable.build_grid(SURFACE_POINTS) for variable in self.variables]
        else:
            axes = [first.build_grid(INTERACTION_POINTS if others else CURVE_POINTS)]
            axes += [variable.build_grid(SERIES_POINTS) for variable in others]
        grids = np.meshgrid(*axes, indexing="ij")
        points = {variable.label: grid.ravel() for variable, grid in zip(self.variables, grids, strict=True)}
        x = points[first.label]
        table: dict[str, Any] = {"level": _format_points(first, x)} if first.is_categorical else {"x": x}
        if is_surface:
            table["y"] = points[others[0].label]
        elif others:
            table["series"] = list(map(":".join, product(*map(_format_points, others, axes[1:])))) * len(
                axes[0]
            )
        with np.errstate(all="ignore"):
            values, errors = _estimate_effect(model, points)
            margins = model.compute_critical_value(CONFIDENCE_LEVEL) * errors
            limits = {"effect": values, "lower": values - margins, "upper": values + margins}
            table |= {name: np.exp(y) if model.link.ratio_name else y for name, y in limits.items()}
        is_shown = ~self.small_cells.find_cells([*points, *self.absorbed_terms], points, len(x))
        if is_surface and model.source is not None:
            is_shown &= _find_cells_near_data(model, self.variables, axes)
        return pl.DataFrame(table, nan_to_null=True).filter(is_shown)


def build_partial_effects(model: Model, small_cells: SmallCells | None = None) -> dict[str, PartialEffect]:
    """Return every term's effect by label. They share one table of relativities, computed on first use."""
    check_model(model)
    get_relativities = cache(model.relativities)
    small_cells = small_cells or SmallCells(model, 0)
    effects = {}
    for term in model.design.terms:
        # Numbers best suit the x axis, and after them the factor with the most levels.
        variables = sorted(
            model.design.get_variables(term),
            key=lambda variable: -len(variable.table_points) if variable.is_categorical else -np.inf,
        )
        effects[term.label] = PartialEffect(model, term.label, term, variables, get_relativities, small_cells)
    for factor in model.design.fixed_factors:
        name = factor.table_name
        effects[name] = PartialEffect(model, name, None, [factor], get_relativities, small_cells)
    return effects


def find_partial_effect(model: Model, term: str | None) -> PartialEffect:
    """Return a term's effect, given its label or a column that no other term is a function of alone."""
    if not (effects := build_partial_effects(model)):
        raise OptionError("The model has no terms to draw. Add some to its formula.")
    term = resolve_label(str(term), effects)
    matches = [effect for effect in effects.values() if effect.columns == {term}]
    if term not in effects and len(matches) == 1:
        return matches[0]
    check_choice("term", term, effects)
    return effects[term]


def _list_numeric_main_effects(design: DesignInfo) -> list[Term]:
    variables = [design.variables[term.variables[0]] for term in design.terms if len(term.variables) == 1]
    return [variable for variable in variables if not variable.is_categorical]


def _find_absorbed(design: DesignInfo, variable: Term) -> list[Term]:
    """Return, for a column used as a number, the other numeric main effects of that column alone."""
    if variable.is_categorical or not isinstance(variable.input, Name):
        return []
    return [
        other
        for other in _list_numeric_main_effects(design)
        if other is not variable and set(list_column_names(other.input)) == {variable.input.name}
    ]


def _format_points(variable: Term, points: NDArray[Any]) -> list[str]:
    return [value if isinstance(value, str) else f"{value:.4g}" for value in map(variable.decode, points)]


def _find_cells_near_data(model: Model, variables: list[Term], axes: list[NDArray[Any]]) -> BoolArray:
    """Return the morphological closing of a surface's cells that have rows. The rest is extrapolation."""
    edges = [np.r_[-np.inf, (axis[1:] + axis[:-1]) / 2, np.inf] for axis in axes]

    def count_rows(chunk: PredictionChunk) -> FloatArray:
        columns = chunk.model_frame.inputs.columns
        x, y = (np.asarray(convert_to_floats(columns[variable.key])) for variable in variables)
        return np.histogram2d(x, y, edges)[0]

    with model.configure_numerics():
        has_rows = np.pad(model.predict_chunks().sum_chunks(count_rows) > 0, CLOSING_RADIUS)
    width = 2 * CLOSING_RADIUS + 1
    unpadded = slice(CLOSING_RADIUS, -CLOSING_RADIUS)
    return np.ravel(ndimage.binary_closing(has_rows, np.ones((width, width), bool))[unpadded, unpadded])


def _estimate_effect(model: Model, grid: dict[str, NDArray[Any]]) -> tuple[FloatArray, FloatArray]:
    """Return the change in the linear predictor from the variables' origins, with its standard error."""
    design = model.design
    points = dict(grid)
    origin = {label: np.full(len(x), design.variables[label].grid_origin) for label, x in grid.items()}
    for label, values in product(grid, (points, origin)):
        variable = design.variables[label]
        for other in _find_absorbed(design, variable):
            x = values[label]
            batch = ColumnBatch(dict.fromkeys(list_column_names(variable.input), x), range(len(x)))
            values[other.label] = np.asarray(evaluate_expression(other.input, batch), float)
    return model.estimate_combinations(
        design.build_effect_rows(design.list_determined_terms(points), points, origin)
    )
