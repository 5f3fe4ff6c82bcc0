"""The commands that fit a model: fit, auto and step."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import ratewright as rw
from ratewright.cli.options import (
    DEFAULT_READING,
    AsJson,
    DataPath,
    ReadingFlags,
    Where,
    check_output,
    get_changed_flag,
)
from ratewright.cli.output import get_attributes, print_message, print_result
from ratewright.core.errors import OptionError
from ratewright.core.options import (
    AutoOptions,
    ControlOptions,
    ModelOptions,
    PenaltyOptions,
    StepOptions,
    build_keywords,
)

if TYPE_CHECKING:
    from ratewright.model.model import Model


@Parameter(name="*")
@dataclass(frozen=True)
class FitArguments:
    """The arguments of every command that fits a model.

    Parameters
    ----------
    out
        Save the model to this JSON file.
    """

    data: DataPath
    _: KW_ONLY
    model: Annotated[ModelOptions, Parameter(name="*", group="Model")]
    control: Annotated[ControlOptions, Parameter(name="*", group="Model")] = ControlOptions()
    where: Where = None
    out: Path | None = None
    as_json: AsJson = False
    reading: ReadingFlags = DEFAULT_READING

    def open_glm_arguments(self) -> dict[str, Any]:
        """Open the data, and return the keyword arguments of `rw.glm` or `rw.auto`."""
        from ratewright.design.row_filter import filter_rows
        from ratewright.io.open_source import open_data_source
        from ratewright.model.glm_arguments import build_glm_arguments

        source = open_data_source(self.data, **self.reading.keywords)
        check_output(self.out, *source.paths)
        control = rw.Control(**build_keywords(self.control))
        return {"data": filter_rows(source, self.where), "control": control} | build_glm_arguments(self.model)

    def save_model(self, model: "Model") -> None:
        """Save `model` to `out`, if that is given."""
        if self.out is not None:
            model.save(self.out)
            print_message(f"Wrote {self.out}")


@Parameter(name="*", group="Search")
@dataclass(frozen=True, kw_only=True)
class AutoFlags(AutoOptions):
    """The options of `rw.auto`, with `monotone` as two lists of columns.

    Parameters
    ----------
    increasing
        A number whose effect must not fall. Repeat for more.
    decreasing
        A number whose effect must not rise. Repeat for more.
    """

    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()


def fit(
    arguments: FitArguments,
    *,
    relativities: bool = False,
    penalty: Annotated[str | None, Parameter(group="Penalty")] = None,
    penalty_options: Annotated[PenaltyOptions | None, Parameter(name="*", group="Penalty")] = None,
) -> None:
    """Fit a model and print its summary.

    Parameters
    ----------
    relativities
        Show every level's relativity instead of the coefficients.
    penalty
        lasso, ridge, elastic_net or group_lasso.
    """
    from ratewright.model.glm_arguments import build_penalty

    if penalty is None and penalty_options:
        raise OptionError(f"{get_changed_flag(penalty_options)} needs --penalty.")
    penalty_spec = None if penalty is None else build_penalty(penalty, penalty_options or PenaltyOptions())
    model = rw.glm(**arguments.open_glm_arguments(), penalty=penalty_spec)
    _save_and_print_model(model, arguments, relativities)


def auto(arguments: FitArguments, *, options: AutoFlags = AutoFlags()) -> None:
    """Find the bands, groups and interactions of the formula's columns."""
    if conflicts := set(options.increasing) & set(options.decreasing):
        raise OptionError(f"{min(conflicts)} cannot be both --increasing and --decreasing.")
    monotone = dict.fromkeys(options.increasing, "increasing") | dict.fromkeys(
        options.decreasing, "decreasing"
    )
    model = rw.auto(
        **arguments.open_glm_arguments(), **build_keywords(options, AutoOptions), monotone=monotone
    )
    _save_and_print_model(model, arguments, show_relativities=True)


def step(
    arguments: FitArguments, *, options: Annotated[StepOptions, Parameter(name="*")] = StepOptions()
) -> None:
    """Start from a formula, and add and drop terms until the criterion stops improving."""
    from ratewright.model.summary import convert_to_dict

    result = rw.step(rw.glm(**arguments.open_glm_arguments()), **build_keywords(options))
    arguments.save_model(result.model)
    content = {"model": convert_to_dict(result.model)} | get_attributes(result, "criterion", "trail")
    print_result(result, content, arguments.as_json)


def _save_and_print_model(model: "Model", arguments: FitArguments, show_relativities: bool) -> None:
    from ratewright.core.display import Document
    from ratewright.model.summary import convert_to_dict

    arguments.save_model(model)
    if show_relativities:
        table = model.relativities()
        displayed_table = table.drop("estimate", "std_error") if model.link.ratio_name else table
        content = convert_to_dict(model) | {"relativities": table}
        print_result(Document([*model.build_blocks(), displayed_table]), content, arguments.as_json)
    else:
        print_result(model.summary(), convert_to_dict(model), arguments.as_json)
