"""Recalculating a workbook in LibreOffice, and reading its calculator sheet."""

import shutil
import subprocess

import numpy as np
import openpyxl
import pytest


def recalculate_workbook(path, profile_directory):
    """Return the path of a recalculated copy. openpyxl drops stored results, so every formula is run."""
    if not (soffice_path := shutil.which("soffice")):
        pytest.skip("LibreOffice is not installed")
    openpyxl.load_workbook(path).save(path)
    profile = f"-env:UserInstallation={(profile_directory / 'office').as_uri()}"
    output_directory = path.parent / "recalculated"
    command = [
        soffice_path,
        profile,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        output_directory,
        path,
    ]
    subprocess.run(command, check=True, capture_output=True, timeout=200)
    return output_directory / path.name


def read_calculator_rates(path):
    """Return the rate of each quote, with NaN for an error value."""
    sheet = openpyxl.load_workbook(path, data_only=True)["Calculator"]
    row = next(sheet.iter_rows(min_row=5, values_only=True))
    return np.array([np.nan if str(cell).startswith("#") else cell for cell in row[1:] if cell is not None])
