"""A job over the memory or process limit does not finish, and the denial says which limit to raise."""


def test_a_job_over_a_limit_does_not_finish(world, control, way):
    done = world.folder("out") / "done"
    host = world.serve(*world.granting(way, write=[done.parent], memory="64MiB", processes=4))
    jobs = [("allocate", "mebibytes", 8, 160, "memory"), ("spawn", "count", 3, 4, "processes")]
    for job, size, under, over, key in jobs:
        assert f"raise `{key}`" in host.fails(job, path=done, **{size: over})
        host.logs(f"raise `{key}`")
        assert not done.exists()
        for runner, amount in [(host, under), (control, over)]:
            runner.does(job, path=done, **{size: amount})
            done.unlink()


def test_shared_memory_counts_too(world, control):
    done = world.folder("out") / "done"
    host = world.serve(*world.granting("flag", write=[done.parent], memory="48MiB"))
    assert "killed it for using more than" in host.fails("hold_shared", mebibytes=64, seconds=20, path=done)
    assert not done.exists()
    control.does("hold_shared", mebibytes=64, seconds=0, path=done)
    assert done.exists()


def test_a_shell_under_the_process_limit_is_not_disturbed(world):
    host = world.serve(world.probe, "--max-processes", 64)
    script = "for round in 1 2 3 4 5; do true | true | true | true | true; done; echo finished"
    assert host.does("run", argv=["sh", "-ec", script]) == "finished\n"
