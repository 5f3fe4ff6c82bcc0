"""A model's CSV output escapes spreadsheet formulas on request, and otherwise warns of them."""

import polars as pl
import pytest

import ratewright as rw


@pytest.mark.parametrize("write_file", [rw.Model.write_predictions, rw.Model.write_residuals])
def test_formula_text_is_escaped_on_request(write_file, tmp_path):
    model = rw.glm("y ~ 1", {"y": [1, 2, 4], "note": ["=1+1", "plain", "-5"]}, family="poisson")
    path = tmp_path / "rows.csv"
    with pytest.warns(rw.FitWarning, match="for_spreadsheet=True"):
        write_file(model, path)
    write_file(model, path, for_spreadsheet=True)
    assert pl.read_csv(path)["note"].to_list() == ["'=1+1", "plain", "-5"]
