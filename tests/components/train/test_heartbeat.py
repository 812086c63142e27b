import types

import pytest

from components.train import heartbeat, job_spec
from tests.support.training import make_job, start_job


class StillWaiting(Exception):
    pass


def minutes_waited(monkeypatch, location, *, beats_in):
    """Returns after how many minutes the job gives up, if within five hours."""
    minutes = []

    def sleep(seconds):
        minutes.append(seconds / 60)
        if sum(minutes) > 300:
            raise StillWaiting
        if sum(minutes) in beats_in:
            heartbeat.beat(location)

    monkeypatch.setattr(heartbeat, "time", types.SimpleNamespace(sleep=sleep))
    heartbeat.wait_for_silence(location)
    return sum(minutes)


def test_a_job_outlasts_a_retry_and_ends_half_an_hour_after_the_last_beat(monkeypatch, tmp_path):
    monkeypatch.setenv(heartbeat.HEARTBEAT_VARIABLE, "1")
    assert minutes_waited(monkeypatch, str(tmp_path / "job.json"), beats_in=[1, 2, 27, 52]) == 82


def test_a_job_whose_trainer_never_beats_runs_on(monkeypatch, tmp_path):
    monkeypatch.delenv(heartbeat.HEARTBEAT_VARIABLE, raising=False)
    with pytest.raises(StillWaiting):
        minutes_waited(monkeypatch, str(tmp_path / "job.json"), beats_in=[1, 2])


def test_the_job_ends_itself_and_says_why(tmp_path):
    (tmp_path / heartbeat.HEARTBEAT_FILE).write_text("the last beat")
    impatient_job = (
        "import sys; from components.train import heartbeat, job; "
        "heartbeat.SILENCE_SECONDS = 0; job.main(sys.argv[1:])"
    )
    assert start_job(make_job(tmp_path), tmp_path, program=("-c", impatient_job)).wait() == 1
    assert "its run was probably stopped" in (tmp_path / job_spec.ERROR_FILE).read_text()
