import datetime
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys

import cronsim
import pytest

from components.errors import InvalidError
from pipeline.engines.schedule.cron import Cron
from pipeline.engines.schedule.timers import LocalSchedule
from tests.support import environment, write_class_folders

START = datetime.datetime(2031, 2, 20, tzinfo=datetime.timezone.utc)
AWKWARD = ["a b", "100%", "it's", '"q"', "$HOME", "$(id)", "`id`", "a\\b", "a\\\\%b\\", "%h", ";", "划痕"]
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is missing")


def expressions(count):
    choices = [
        ["0", "*/20", "5,6,7,30", "10-50/15"],
        ["3", "*", "*/6", "22-23"],
        ["*", "*", "1", "1-31", "10-12,28"],
        ["*", "*", "JAN,jul", "*/3"],
        ["*", "7", "mon-FRI", "5-7", "0-6"],
    ]
    rng = random.Random(0)
    return [" ".join(map(rng.choice, choices)) for _ in range(count)]


def test_the_plain_form_fires_when_the_original_does():
    for text in expressions(200):
        cron = Cron.parse(text)
        assert re.fullmatch(r"[-*,\d ]+", str(cron)) and "7" not in cron.weekday
        assert cron.next_times(START, 40) == list(itertools.islice(cronsim.CronSim(text, START), 40)), text


@needs_systemd
@pytest.mark.parametrize("text", expressions(12))
def test_systemd_fires_when_cron_does(text):
    cron = Cron.parse(text)
    command = ["systemd-analyze", "calendar", "--iterations=30", f"--base-time={START:%F %T} UTC"]
    answer = subprocess.check_output(
        [*command, *cron.on_calendar()], text=True, env={**os.environ, "TZ": "UTC"}
    )
    fired = sorted(set(re.findall(r"(?:elapse|#\d+): \w+ (\S+ \S+) UTC", answer)))
    assert fired[:30] == [f"{time:%F %T}" for time in cron.next_times(START, 30)]


@pytest.mark.parametrize(
    "text",
    ["", "@weekly", "0 0 3 * * 1", "61 3 * * 1", "0 3 30 2 *", "0 3 L * *", "0 3 * * 1#2", "0 3 */2 * 1"],
)
def test_an_expression_that_cannot_work_everywhere_is_refused(text):
    with pytest.raises(InvalidError, match="--cron"):
        Cron.parse(text)


def run_as_cron_does(line, home, variables):
    """crontab(5): the command ends at the first % without a backslash, and `\\%` means %."""
    command = line.split(" ", 5)[5]
    assert not re.search(r"(?<!\\)%|\\\\", command)
    variables = {**variables, "HOME": str(home), "PATH": "/usr/bin:/bin"}
    return subprocess.run(
        ["/bin/sh", "-c", command.replace("\\%", "%")], env=variables, cwd=home, capture_output=True
    )


def test_the_crontab_line_carries_any_text_and_reads_the_variables(tmp_path):
    folder = tmp_path / "50% it's $(here)"
    folder.mkdir()
    (tmp_path / ".config/everlens").mkdir(parents=True)
    (tmp_path / ".config/everlens/env").write_text("HOOK='a&b'\n")
    echo = "import json, os, sys; print(json.dumps([os.getcwd(), os.environ['HOOK'], *sys.argv[1:]]))"
    schedule = LocalSchedule(
        "x", Cron.parse("0 3 * * 1"), None, str(folder), [sys.executable, "-c", echo, *AWKWARD]
    )
    assert json.loads(run_as_cron_does(schedule.crontab_line(), tmp_path, {}).stdout) == [
        str(folder),
        "a&b",
        *AWKWARD,
    ]


def test_the_printed_line_runs_everlens_on_this_project(cli, tmp_path, own_home):
    write_class_folders(tmp_path / "only one class", classes=["lonely"], per_class=2)
    answer = cli("schedule", "apply", "--cron", "0 3 * * MON", settings={"data.source": "only one class"})
    assert answer["crontab"].startswith("0 3 * * 1 ") and len(answer["next"]) == 3
    variables = {name: environment()[name] for name in ("PYTHONPATH", "NO_GCE_CHECK")}
    done = run_as_cron_does(answer["crontab"], own_home, variables)
    assert done.returncode == 2 and b"lonely" in done.stdout + done.stderr


@needs_systemd
def test_systemd_accepts_the_units_and_reads_the_words_back(tmp_path):
    schedule = LocalSchedule(
        "x", Cron.parse("0 3 1 * 1"), "Europe/Paris", "/a b/100%", ["/bin/echo", *AWKWARD]
    )
    (tmp_path / "x.service").write_text(schedule.service())
    (tmp_path / "x.timer").write_text(schedule.timer())
    done = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", tmp_path / "x.service", tmp_path / "x.timer"],
        env={**os.environ, "SYSTEMD_LOG_LEVEL": "debug"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and not re.search(r"x\.(service|timer):\d+:", done.stderr)
    assert "Persistent: yes" in done.stdout
    # systemd prints the command quoted for a shell.
    [line] = set(re.findall(r"Command Line: (/usr/bin/env .*)", done.stdout))
    words = subprocess.check_output(["/bin/sh", "-c", f"printf '%s\\n' {line}"], text=True).splitlines()
    assert words == ["/usr/bin/env", "--chdir=/a b/100%", "/bin/echo", *AWKWARD]


def test_a_foreign_zone_gets_a_timer_and_no_wrong_crontab_line(cli):
    answer = cli(
        "schedule",
        "apply",
        "--cron",
        "0 3 * * 1",
        "--timezone",
        "Pacific/Chatham",
        settings={"data.source": "x"},
    )
    assert answer["crontab"] is None and "3:0:00 Pacific/Chatham" in answer["systemd_timer"]


@pytest.mark.parametrize(
    ("arguments", "source", "expected"),
    [
        (["apply", "--cron", "0 3 * * 1", "--timezone", "Europe/Pariss"], "x", "such as Europe/Paris."),
        (["apply", "--cron", "0 3 * * 1"], "two\nlines", "control character"),
        (["pause"], "x", "systemctl --user disable --now everlens.timer"),
    ],
)
def test_what_cannot_be_done_locally_is_explained(cli, arguments, source, expected):
    answer = cli("schedule", *arguments, settings={"data.source": source})
    assert answer.status == 2 and expected in answer["reason"]
