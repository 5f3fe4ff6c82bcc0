"""Writing and reading a tariff as a versioned JSON file."""

from ratewright.core.errors import DataError
from ratewright.io.atomic_writes import PathLike
from ratewright.io.serialization import open_record, write_record
from ratewright.rating.disclosure import warn_single_policy_cells
from ratewright.rating.export.registry import WriterOptions
from ratewright.rating.plan import RatingPlan
from ratewright.rating.schema import VERSION, decode_plan, encode_plan


def write_json(plan: RatingPlan, path: PathLike, options: WriterOptions) -> None:
    """Write `plan` in the current format version."""
    warn_single_policy_cells(plan)
    write_record(path, "tariff", VERSION, {"tariff": encode_plan(plan)}, options.input_paths)


def read_json(path: PathLike) -> RatingPlan:
    """Return the plan in a file of any released format version."""
    with open_record(path, "tariff", VERSION) as content:
        try:
            return decode_plan(content["tariff"], content["version"])
        except DataError as error:
            raise DataError(f"Cannot read {path}: {error}") from error
