"""Real processes and files: whatever happens, a rerun ends on the same numbers."""

import json
import logging
import resource
import shutil
import signal
import socket
import time

import jax
import pytest
import xarray as xr
from support import (
    TINY_GROUP,
    Regression,
    assert_trees_close,
    finish,
    python,
    run,
    started,
    wait_for,
    words,
)

from repuniv_jax import InputError, load, run_sweep
from repuniv_jax._pipeline.training import _deferred_signals

DEVICES = min(2, jax.local_device_count())
TOY = {"seeds": 3, "steps": 16, "measure_every": 2, "checkpoint_every": 0, "devices": DEVICES}


def toy(out, **changes):
    return run_sweep(task=Regression(), out=out, **TOY | changes)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return toy(tmp_path_factory.mktemp("undisturbed"), verbose=False)


def assert_same(results, expected):
    assert results.summary["finished"]
    assert_trees_close(results.params(), expected.params())
    xr.testing.assert_identical(results.metrics, expected.metrics)
    assert (results.folder / "runs.csv").read_bytes() == (expected.folder / "runs.csv").read_bytes()


def checkpoints(folder):
    return sorted(
        (x.parent for x in folder.glob("checkpoints/*/manifest.json")), key=lambda x: int(x.name)
    )


def has_saved(folder, number=3):
    return lambda: any(int(path.name) >= number for path in checkpoints(folder))


@pytest.mark.thorough
def test_the_real_command_ends_bit_identical_after_sigkill(tmp_path):
    settings = TINY_GROUP | {"seeds": 3, "steps": 200, "devices": DEVICES}
    whole = run_sweep(**settings, out=tmp_path / "whole")
    command = words(**settings, out=tmp_path / "killed")
    with started("sweep", *command, "checkpoint_every=0") as process:
        wait_for(has_saved(tmp_path / "killed"), process)
    assert load(tmp_path / "killed").runs.final_step[0] < 200
    assert "Resuming from step" in run("sweep", *command)
    assert_same(load(tmp_path / "killed"), whole)


@pytest.mark.parametrize(
    "moment", [".lock", "networks/*/step0.npz", "checkpoints/4/*", "networks/*/step16.npz"]
)
def test_sigkill_at_any_moment(moment, undisturbed, tmp_path):
    with started("toy", *words(**TOY, out=tmp_path)) as process:
        wait_for(lambda: any(tmp_path.glob(moment)), process)
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "report.html").exists()
    assert_same(toy(tmp_path, checkpoint_every=60), undisturbed)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_stops(sent, undisturbed, tmp_path, capsys):
    with started("toy", *words(**TOY, out=tmp_path)) as process:
        wait_for(has_saved(tmp_path), process)
        with pytest.raises(InputError, match="Another process is writing"):
            toy(tmp_path)
        process.send_signal(sent)
        assert "same command to resume" in finish(process, 128 + sent)
    stopped = load(tmp_path)
    assert not stopped.summary["finished"] and stopped.runs.final_step[0] < 16
    assert_same(toy(tmp_path, checkpoint_every=60), undisturbed)
    assert "Resuming from step" in capsys.readouterr().out


@pytest.mark.parametrize("sent", [signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2])
def test_a_rarer_signal_stops_a_sweep_unless_it_is_ignored_or_handled(sent):
    before = signal.getsignal(sent)
    try:
        for handler, stops in (
            (signal.SIG_DFL, True),
            (signal.SIG_IGN, False),
            (lambda *_: None, False),
        ):
            signal.signal(sent, handler)
            with _deferred_signals() as received:
                signal.raise_signal(sent)
            assert (sent in received) == stops and signal.getsignal(sent) is handler
    finally:
        signal.signal(sent, before)


def test_a_sweep_leaves_absls_logger_as_it_was(undisturbed, caplog):
    caplog.set_level(logging.INFO, logger="absl")
    toy(undisturbed.folder)
    assert logging.getLogger("absl").level == logging.INFO


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_command_that_is_busy_outside_python(sent):
    """Hashing for hours stands in for a long compilation: neither lets a handler run."""
    script = (
        "import hashlib; from repuniv_jax._core.command import run\n"
        "run(lambda *_: print(flush=True) or hashlib.pbkdf2_hmac('sha1', b'', b'', 2**30, 99), str)"
    )
    with python("-c", script) as process:
        process.stdout.readline()
        time.sleep(0.2)
        process.send_signal(sent)
        assert "same command to resume" in finish(process, 128 + sent)


def flip_a_bit(content):
    return (
        content[: len(content) // 2]
        + bytes([content[len(content) // 2] ^ 1])
        + content[len(content) // 2 + 1 :]
    )


@pytest.mark.parametrize(
    "damage", [flip_a_bit, lambda x: x[:-1], lambda x: b""], ids=["flipped", "truncated", "empty"]
)
@pytest.mark.parametrize("pattern", ["arrays/**/d/*", "manifest.json"])
def test_a_damaged_checkpoint_falls_back(damage, pattern, undisturbed, tmp_path, capsys):
    shutil.copytree(undisturbed.folder, tmp_path, dirs_exist_ok=True)
    victim = max(checkpoints(tmp_path)[-1].glob(pattern), key=lambda path: path.stat().st_size)
    victim.write_bytes(damage(victim.read_bytes()))
    assert_same(toy(tmp_path), undisturbed)
    printed = capsys.readouterr().out
    assert "falling back" in printed and "Resuming from step 14" in printed


@pytest.mark.parametrize("most_bytes", [3000, 5000])
def test_a_failed_save_is_an_error_and_loses_nothing(most_bytes, undisturbed, tmp_path):
    """A limit on file size makes writes fail part-way, as a full disk does."""
    toy(tmp_path, steps=8, checkpoint_every=60)
    before = checkpoints(tmp_path)
    with started("toy", *words(**TOY, out=tmp_path)) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        assert "Could not save" in finish(process, status=1)
    assert set(before) <= set(checkpoints(tmp_path))
    assert load(tmp_path).runs.final_step[0] == 8
    assert_same(toy(tmp_path, checkpoint_every=60), undisturbed)


def test_raising_seeds_and_steps_extends_without_redoing_work(undisturbed, tmp_path):
    toy(tmp_path, seeds=2, steps=8, checkpoint_every=60)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("networks/*/*.npz")}
    assert_same(toy(tmp_path, checkpoint_every=60), undisturbed)
    assert written and all(path.stat().st_mtime_ns == time for path, time in written.items())


@pytest.mark.parametrize("change", [{"lr": 0.1}, {"seeds": 2}, {"steps": 4}, {"precision": "tf32"}])
def test_other_settings_are_refused_by_name(change, undisturbed):
    before = {path: path.stat().st_mtime_ns for path in undisturbed.folder.rglob("*")}
    with pytest.raises(InputError, match=f"holds a sweep with {next(iter(change))}="):
        toy(undisturbed.folder, **change)
    assert before == {path: path.stat().st_mtime_ns for path in undisturbed.folder.rglob("*")}


@pytest.mark.parametrize("name", ["notes.txt", "config.yaml", "summary.json"])
def test_other_peoples_files_are_left_alone(name, tmp_path):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(InputError):
            toy(out)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_a_newer_format_is_refused_by_name(undisturbed, tmp_path):
    shutil.copytree(undisturbed.folder, tmp_path, dirs_exist_ok=True)
    assert load(tmp_path).summary["format_version"] == 1
    (tmp_path / "summary.json").write_text(json.dumps({"format_version": 2}))
    for attempt in (load, toy):
        with pytest.raises(InputError, match="format version 2"):
            attempt(tmp_path)


@pytest.mark.usefixtures("cpu_backend")
def test_a_checkpoint_from_four_devices_goes_on_on_one(undisturbed, tmp_path):
    toy(tmp_path, steps=8, devices=4, checkpoint_every=60)
    assert_same(toy(tmp_path, devices=1, checkpoint_every=60), undisturbed)


def two_processes(*outs, devices=(DEVICES, DEVICES)):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = TOY | {"coordinator": coordinator, "num_processes": 2, "detect_cluster": False}
    return [
        started("toy", *words(**shared | {"devices": devices[index]}, process_id=index, out=out))
        for index, out in enumerate(outs)
    ]


@pytest.mark.usefixtures("cpu_backend")
@pytest.mark.thorough
def test_two_processes_resume_after_one_is_killed_and_agree_with_one(undisturbed, tmp_path):
    first, second = two_processes(tmp_path, tmp_path)
    with first as leader, second as follower:
        wait_for(has_saved(tmp_path), leader)
        follower.kill()
        assert leader.wait(timeout=200) != 0
    first, second = two_processes(tmp_path, tmp_path)
    with first as leader, second as follower:
        assert "Resuming from step" in finish(leader)
        assert "step" not in finish(follower)
    assert load(tmp_path).summary["device"]["processes"] == 2
    assert_same(load(tmp_path), undisturbed)


@pytest.mark.usefixtures("cpu_backend")
def test_hosts_that_do_not_share_the_folder_are_told(tmp_path):
    first, second = two_processes(tmp_path / "here", tmp_path / "there")
    with first as leader, second as follower:
        assert "shared file system" in finish(follower, status=2)
        assert "refused" in finish(leader, status=2)


@pytest.mark.usefixtures("cpu_backend")
def test_unequal_hosts_are_told(tmp_path):
    first, second = two_processes(tmp_path, tmp_path, devices=(2, 1))
    with first as leader, second as follower:
        for process in (leader, follower):
            assert "give every process devices=1" in finish(process, status=2)
