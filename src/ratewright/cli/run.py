"""The command that runs a project file."""

from pathlib import Path

import ratewright as rw
from ratewright.cli.options import AsJson
from ratewright.cli.output import print_message, print_result
from ratewright.cli.tariff import encode_tariff


def run(project: Path, /, *, out: Path | None = None, as_json: AsJson = False) -> None:
    """Run the study in a project file, such as the one that demo writes.

    Parameters
    ----------
    project
        A TOML file that names the data, models, tariff and outputs.
    out
        Write to this directory instead of the project's output.folder.
    """
    from ratewright.model.summary import convert_to_dict

    study = rw.run(project, out)
    for file in study.files:
        print_message(f"Wrote {file}")
    content = {
        "models": {name: convert_to_dict(choice.model) for name, choice in study.choices.items()},
        "tariff": study.tariff and encode_tariff(study.tariff, study.impact),
        "files": list(map(str, study.files)),
    }
    print_result(study, content, as_json)
