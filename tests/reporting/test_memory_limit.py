"""A memory limit gives a report without charts, or an error, and never aborts the process."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")


def test_an_address_space_limit_gives_a_report_without_charts(tmp_path):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (30 << 30,) * 2)
import ratewright as rw
model = rw.glm("claims ~ area", rw.datasets.motor(2_000), family="poisson")
rw.report(model, "report.html")
chart = rw.plot.lift(model)
chart.save("chart.json")
for figure in (chart, (chart | chart) & rw.plot.relativities(model)):
    try:
        figure.save("chart.png")
    except rw.RatewrightError as error:
        print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=240, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("ulimit -v") == 2 and "The report has no charts" in result.stderr
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "This report has no charts" in page and "Rating factors" in page
