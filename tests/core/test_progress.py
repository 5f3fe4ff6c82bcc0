"""Progress events, cancellation and the default display."""

import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import ratewright as rw
from ratewright.core.progress import CancelledError, report_progress, track_progress
from ratewright.execution.threads import limit_threads, map_parallel

FORMULA = "claims ~ area + age"


@pytest.fixture(scope="module")
def model(motor):
    return rw.glm(FORMULA, motor.head(2_000), family="poisson")


@pytest.fixture
def no_display_delay(monkeypatch):
    monkeypatch.setattr("ratewright.core.progress.DISPLAY_DELAY_SECONDS", 0)


def record_events(operation):
    events = []
    with report_progress(events.append):
        operation()
    return events


def cancel_at_first_status(event):
    if event.status:
        raise CancelledError


def test_events_name_the_nested_tasks_and_replace_the_display(model, no_display_delay, capsys):
    events = record_events(lambda: rw.cross_validate(model, 2))
    assert (events[0].tasks, events[0].status, events[0].is_finished) == (("Cross-validating",), "", False)
    assert (("Cross-validating", "Fitting"), "iteration 1") in [event[:2] for event in events]
    assert any(event.tasks == ("Cross-validating",) and event.is_finished for event in events)
    assert capsys.readouterr().err == ""


OPERATIONS = {
    "fit": lambda model, data, path: rw.glm(FORMULA, data, family="poisson"),
    "streamed fit": lambda model, data, path: rw.glm(FORMULA, data.lazy(), family="poisson"),
    "path": lambda model, data, path: model.update(penalty=rw.Lasso()),
    "stepwise search": lambda model, data, path: rw.step(model),
    "automatic search": lambda model, data, path: rw.auto(FORMULA, data, family="poisson"),
    "cross-validation": lambda model, data, path: rw.cross_validate(model, 2),
    "scoring": lambda model, data, path: model.write_predictions(path, data),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_cancellation_leaves_no_file_and_no_state(model, motor, tmp_path, name):
    with pytest.raises(CancelledError) as cancellation, report_progress(cancel_at_first_status):
        OPERATIONS[name](model, motor, tmp_path / "scored.csv")
    # `cancellation` keeps the interrupted generators alive, as a front end that logs the exception would.
    assert cancellation.traceback
    assert list(tmp_path.iterdir()) == []
    assert model.update().aic == pytest.approx(model.aic, rel=1e-12)
    assert ("Fitting",) in [event.tasks for event in record_events(model.update)]


@pytest.mark.parametrize("thread_count", [1, 2])
def test_cancellation_stops_a_pass_between_partitions(thread_count):
    processed = []

    def cancel_after_ten(event):
        if len(processed) >= 10:
            raise CancelledError

    with pytest.raises(CancelledError), report_progress(cancel_after_ten), limit_threads(thread_count):
        list(map_parallel(processed.append, range(1_000)))
    assert 10 <= len(processed) <= 11 + 2 * thread_count


def test_a_callback_does_not_cancel_other_threads(model):
    with report_progress(cancel_at_first_status), ThreadPoolExecutor(1) as pool:
        assert pool.submit(model.update).result().aic == pytest.approx(model.aic, rel=1e-12)


def test_scoring_reports_its_row_count(model, tmp_path):
    data = pl.DataFrame({"area": ["A"] * 1_200, "age": 30})
    events = record_events(lambda: model.write_predictions(tmp_path / "scored.csv", data))
    assert (("Scoring",), "1,200 rows") in [event[:2] for event in events]


def test_a_terminal_is_left_with_a_clear_line(no_display_delay, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with track_progress("Simulating"), track_progress("Fitting"):
        pass
    line, erased_line, remainder = capsys.readouterr().err.split("\r")
    assert line.rstrip() == "Simulating (0 s)"
    assert (erased_line, remainder) == (" " * len(line), "")


def test_a_log_shows_markup_and_control_characters_as_text(no_display_delay, monkeypatch, capsys):
    monkeypatch.setattr("ratewright.core.progress.LOG_INTERVAL_SECONDS", 0)
    with track_progress("Adding terms") as set_status:
        set_status("[bold]area[/x] :smile: \x1b[2J")
    assert capsys.readouterr().err.splitlines()[-1] == r"Adding terms (0 s): [bold]area[/x] :smile: \x1b[2J"
