"""Which columns are a model's exposure, weights and offsets."""

from dataclasses import dataclass

from ratewright.formula.calls import bind_arguments
from ratewright.formula.syntax import Call, Name, Node
from ratewright.formula.terms import Formula


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that a model reads besides its response and terms.

    Attributes
    ----------
    exposure, weights, frequency_weights, trials : str or None
        The options of `glm` with these names.
    exposure_column : str or None
        `exposure`, or the column of a lone offset(log(column)) if the response may be 0 and has no `weights`.
    other_offsets : tuple of str
        The labels of the offsets that are neither the exposure nor `fixed`.
    logged_columns : tuple of str
        The columns of the `other_offsets` that have the form log(column), and so may be the log of zero.
    offset_expressions : tuple of Node
        The expressions of the `other_offsets` that do not have that form.
    """

    exposure: str | None
    weights: str | None
    frequency_weights: str | None
    trials: str | None
    exposure_column: str | None
    other_offsets: tuple[str, ...]
    logged_columns: tuple[str, ...]
    offset_expressions: tuple[Node, ...]

    @property
    def denominator_column(self) -> str | None:
        """The column that a prediction is per unit of: the exposure, or else the weights."""
        return self.exposure_column or self.weights

    @property
    def may_hide_exposure(self) -> bool:
        """Whether an offset may be the log of an exposure, which rates would then include."""
        return bool(self.other_offsets) and not self.denominator_column


def find_offsets(formula: Formula) -> dict[str, Node]:
    """Return the argument of each offset() call, by the call's label."""
    return {
        label: bind_arguments(call)["x"]
        for label in formula.offsets
        if isinstance(call := formula.variables[label], Call) and call.function == "offset"
    }


def find_logged_columns(offsets: dict[str, Node]) -> dict[str, str]:
    """Return the column of each offset that has the form log(column), by the offset's label."""
    columns = {}
    for label, node in offsets.items():
        match node:
            case Call("log", (Name(name),), ()):
                columns[label] = name
    return columns
