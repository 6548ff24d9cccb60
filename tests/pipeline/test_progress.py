import threading

from gramtable.output import progress


def test_a_wait_shows_a_heartbeat_around_its_activities(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.001)
    ticks = {"outer": threading.Event(), "inner": threading.Event()}

    def detail(name):
        return lambda: ticks[name].set() or name

    with progress.heartbeat("build", detail("outer")):
        with progress.timed("mine", detail("inner")) as activity:
            assert ticks["inner"].wait(60)
            activity.result = "7 phrases"
        ticks["outer"].clear()
        assert ticks["outer"].wait(60)
    lines = capsys.readouterr().err.splitlines()
    assert any(line.startswith("mine") and line.endswith("... inner") for line in lines)
    assert [line.split(" s  ")[1] for line in lines if "..." not in line] == ["7 phrases"]
    assert lines[-1].startswith("build")


def test_a_status_names_the_source_the_step_and_how_far_that_is():
    activity = progress.Activity("mine", lambda: "3 of 8 tasks", subject="a\033[2Jb", steps=("sampling", "sorting"))
    activity.begin("sorting")
    assert activity.status.endswith("b, step 2 of 2: sorting, 3 of 8 tasks")
    assert "\033" not in activity.status
