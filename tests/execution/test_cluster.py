"""A Dask cluster of separate processes, on loopback, gives what the frame in memory gives."""

import json
import os
import signal

import pytest
from source_equivalence import assert_same_fit, assert_same_study, parametrize_models, split_unevenly

import ratewright as rw
from ratewright.cli import main
from ratewright.io.dask_source import DaskDataset

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def policies(motor):
    return motor.sort("area")


@pytest.fixture(scope="module")
def frame(policies):
    parts = [part.to_pandas() for part in split_unevenly(policies)]
    return dd.from_map(lambda index: parts[index], range(len(parts)), meta=parts[0].head(0))


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": 50}
    dashboard_options = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(**options, **dashboard_options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_without_a_client_the_frame_streams_through_this_process(policies, frame):
    assert_same_fit(
        *(rw.glm("claims ~ area", data, family="poisson") for data in (frame, policies)), policies
    )


@parametrize_models
def test_a_distributed_fit_equals_the_fit_in_memory(client, policies, frame, formula, options):
    assert_same_fit(rw.glm(formula, frame, **options), rw.glm(formula, policies, **options), policies)


def test_a_full_study_runs_on_the_cluster(client, policies, frame, tmp_path):
    assert_same_study(frame, policies, tmp_path)


def test_the_command_line_takes_a_scheduler(client, policies, tmp_path, capsys):
    for number, part in enumerate(split_unevenly(policies)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    command = ["fit", str(tmp_path), "--formula", "claims ~ area + age", "--family", "poisson", "--json"]
    main([*command, "--scheduler", client.scheduler.address])
    expected = rw.glm("claims ~ area + age", policies, family="poisson")
    assert json.loads(capsys.readouterr().out)["aic"] == pytest.approx(expected.aic, rel=1e-12)
    content = (tmp_path / "0.parquet").read_bytes()
    (tmp_path / "7.parquet").write_bytes(content[:4] + bytes(len(content) - 9004) + content[-9000:])
    with pytest.raises(SystemExit):
        main([*command, "--scheduler", client.scheduler.address])
    assert "7.parquet" in capsys.readouterr().err


def test_losing_a_worker_in_mid_fit_changes_nothing(client, policies, frame, monkeypatch):
    workers = client.run(os.getpid)
    passes = []
    map_partitions = DaskDataset.map_partitions

    def kill_worker_and_map(self, function):
        passes.append(function)
        if len(passes) == 7:
            holder = client.who_has(self.futures)[self.futures[0].key][0]
            os.kill(workers[holder], getattr(signal, "SIGKILL", signal.SIGTERM))
        return map_partitions(self, function)

    monkeypatch.setattr(DaskDataset, "map_partitions", kill_worker_and_map)
    actual = rw.glm("claims ~ area + age", frame, family="poisson", exposure="exposure")
    assert len(passes) > 7
    assert set(client.run(os.getpid).values()) != set(workers.values())
    assert_same_fit(actual, actual.update(data=policies), policies)
