import threading

from gramtable_pipeline.cli.output import progress


def test_a_wait_shows_signs_of_life_around_its_steps(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.001)
    ticks = {"outer": threading.Event(), "inner": threading.Event()}

    def detail(name):
        return lambda: ticks[name].set() or name

    with progress.signs_of_life("build", detail("outer")):
        with progress.step("mine", detail("inner")) as step:
            assert ticks["inner"].wait(60)
            step.result = "7 phrases"
        ticks["outer"].clear()
        assert ticks["outer"].wait(60)
    lines = capsys.readouterr().err.splitlines()
    assert any(line.startswith("mine") and line.endswith("... inner") for line in lines)
    assert [line.split(" s  ")[1] for line in lines if "..." not in line] == ["7 phrases"]
    assert lines[-1].startswith("build")
