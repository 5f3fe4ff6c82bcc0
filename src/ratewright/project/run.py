"""Running a project file: read, split, fit, choose, make the tariff, and write the outputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ratewright.core.errors import DataError, RatewrightError
from ratewright.core.options import ReadingOptions, SplitOptions, TabulationOptions, build_keywords
from ratewright.design.row_filter import filter_rows
from ratewright.io.atomic_writes import PathLike, check_not_input, make_directory, make_file_stems, write_text
from ratewright.io.data_source import DataSource
from ratewright.io.open_source import open_data_source
from ratewright.project.model_selection import Choice, select_model
from ratewright.project.settings import Project, TariffSection, read_project
from ratewright.project.study import Study
from ratewright.project.study_page import render_study
from ratewright.rating.export.workbook_reader import was_edited
from ratewright.reporting.report import report
from ratewright.resampling.holdout import split_table
from ratewright.tariff.tariff import Tariff

STUDY_PAGE = "study.html"


def run(path: PathLike, out: PathLike | None = None) -> Study:
    """Run the study in a project file, and write its models, tariff and reports.

    The output directory is written only after every model and the tariff have been built.

    Parameters
    ----------
    path : str or path-like
        A TOML project file, such as the one that `ratewright demo` writes. The paths in it are relative to
        its directory.
    out : str or path-like, optional
        The output directory, instead of the file's `output.folder`.

    Returns
    -------
    Study
        The selected models with their evidence, the tariff, its impact and the paths of the files written.

    Raises
    ------
    OptionError
        If a key is unknown or missing, a value has the wrong type, or two settings conflict.
    DataError
        If the project file or the data cannot be read, or an output would replace an input or an edited
        workbook.
    RatewrightError
        Any error of a fit or of the tariff, with the name of its section added to the message.

    Examples
    --------
    >>> rw.datasets.motor(5_000).write_csv("policies.csv")
    >>> from pathlib import Path
    >>> _ = Path("pricing.toml").write_text('''
    ... data.path = "policies.csv"
    ... models.frequency = {formula = "claims ~ area", family = "poisson", exposure = "exposure"}
    ... tariff.models = ["frequency"]
    ... output.reports = false
    ... ''')
    >>> [file.name for file in rw.run("pricing.toml").files]
    ['frequency.json', 'tariff.json', 'tariff.xlsx']
    """
    project_path = Path(path).expanduser()
    project = read_project(project_path)

    def resolve_path(name: str) -> Path:
        return project_path.parent / Path(name).expanduser()

    impact_section = project.tariff.impact if project.tariff else None
    current_paths = [resolve_path(impact_section.tariff)] if impact_section and impact_section.tariff else []
    current_tariff = Tariff.read(current_paths[0]) if current_paths else None
    with _prefix_errors(project_path, "data"):
        source = open_data_source(
            resolve_path(project.data.path), **build_keywords(project.data, ReadingOptions)
        )
    input_paths = (project_path, *source.paths, *current_paths)
    output_directory = Path(out).expanduser() if out else resolve_path(project.output.folder)
    outputs = _plan_outputs(project, output_directory, input_paths)
    study = Study(_select_models(project, source, project_path), files=tuple(outputs))
    with _prefix_errors(project_path, "tariff"):
        if project.tariff:
            portfolio = filter_rows(source, project.data.where)
            tariff = replace(_build_tariff(project.tariff, study.choices, portfolio), input_paths=input_paths)
            impact = (
                tariff.impact(current_tariff or impact_section.premium, portfolio) if impact_section else None
            )
            study = replace(study, tariff=tariff, impact=impact)
        study_html = (
            render_study(project, project_path.name, study, current_tariff) if project.output.reports else ""
        )
    make_directory(output_directory)
    for output_path, model_name in outputs.items():
        _write_output(output_path, model_name, project, study, study_html)
    return study


@contextmanager
def _prefix_errors(project_path: Path, section: str) -> Iterator[None]:
    """Add the project file's path and `section` to the message of any RatewrightError."""
    try:
        yield
    except RatewrightError as error:
        error.args = (f"In {section} of {project_path}: {error}",)
        raise


def _select_models(project: Project, source: DataSource, project_path: Path) -> dict[str, Choice]:
    split = project.split or SplitOptions()
    # A split assigns the copies of a row separately, so it depends on the model's frequency weights.
    weight_columns = {name: section.frequency_weights for name, section in project.models.items()}
    if split.groups or split.time:  # The copies stay together, so every model can have the same split.
        weight_columns = dict.fromkeys(weight_columns, next(filter(None, weight_columns.values()), None))
    with _prefix_errors(project_path, "split"):
        parts_by_column = {
            column: split_table(source, **build_keywords(split), frequency_weights=column)
            if project.split
            else [source]
            for column in dict.fromkeys(weight_columns.values())
        }
    choices = {}
    for name, section in project.models.items():
        with _prefix_errors(project_path, "data"):
            parts = [filter_rows(part, project.data.where) for part in parts_by_column[weight_columns[name]]]
        with _prefix_errors(project_path, f"models.{name}"):
            choices[name] = select_model(name, section, parts[0], parts[1] if project.split else None, split)
    return choices


def _build_tariff(section: TariffSection, choices: dict[str, Choice], portfolio: DataSource) -> Tariff:
    perils = {
        peril: [choices[name].model for name in names] for peril, names in section.models_by_peril.items()
    }
    tariff = Tariff.from_perils(perils, data=portfolio, **build_keywords(section, TabulationOptions))
    tariff = tariff.with_relativities(section.relativities or None)
    for cap in section.cap:
        tariff = tariff.cap(**build_keywords(cap))
    if section.refit:
        tariff = tariff.refit(data=portfolio)
    if section.round is not None:
        tariff = tariff.round(section.round)
    return tariff.rebalance(portfolio, **build_keywords(section.rebalance)) if section.rebalance else tariff


def _plan_outputs(project: Project, directory: Path, input_paths: Sequence[Path]) -> dict[Path, str | None]:
    """Return each path to write, with the name of its model, or None for the tariff and the study page.

    Raise DataError if one is an input or an edited workbook.
    """
    stems = make_file_stems(project.models, "tariff", "study")
    outputs: dict[Path, str | None] = {directory / f"{stem}.json": name for name, stem in stems.items()}
    if project.tariff:
        names = ["tables" if suffix == "csv" else f"tariff.{suffix}" for suffix in project.output.tariff]
        outputs |= {directory / name: None for name in names}
    if project.output.reports:
        outputs |= {directory / f"{stem}.html": name for name, stem in stems.items()}
        outputs[directory / STUDY_PAGE] = None
    for path in outputs:
        check_not_input(path, input_paths)
        if path.suffix == ".xlsx" and path.exists() and was_edited(path):
            raise DataError(
                f"{path} has been edited, and a run would replace it. Move it, or choose another directory."
            )
    return outputs


def _write_output(
    path: Path, model_name: str | None, project: Project, study: Study, study_html: str
) -> None:
    output = project.output
    choice = None if model_name is None else study.choices[model_name]
    if choice and path.suffix == ".html":
        title = f"{project.title}: {model_name}"
        report(
            choice.model,
            path,
            choice.validation.data,
            title=title,
            min_cell_policies=output.min_cell_policies,
        )
    elif choice:
        choice.model.save(path)
    elif path.name == STUDY_PAGE:
        write_text(path, study_html)
    elif study.tariff:
        study.tariff.export(
            path,
            dialect=output.sql_dialect,
            table=output.sql_table,
            min_cell_policies=output.min_cell_policies,
        )
