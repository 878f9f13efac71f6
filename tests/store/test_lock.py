"""One writer at a time, also where there is no flock."""

import errno
import fcntl
import os
from pathlib import Path

import pytest
from support import python

from repuniv_jax import InputError
from repuniv_jax._store.writing import sole_writer

KILLED_WRITER = """
import errno, fcntl, os, pathlib, sys
from repuniv_jax._store.writing import sole_writer
def flock(*_): raise OSError(errno.ENOLCK, "")
fcntl.flock = flock
with sole_writer(pathlib.Path(sys.argv[1])): os._exit(0)
"""


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def without_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.usefixtures("without_flock")
def test_a_marker_keeps_a_second_writer_out_until_the_first_ends(tmp_path):
    with sole_writer(tmp_path), pytest.raises(InputError, match=r"If it was killed, delete"):
        sole_writer(tmp_path).__enter__()
    with python("-c", KILLED_WRITER, tmp_path) as killed:
        assert killed.wait(timeout=100) == 0
    assert (tmp_path / ".writer").exists()
    with sole_writer(tmp_path):
        pass
    assert not (tmp_path / ".writer").exists()


def test_an_unused_folder_goes_without_unlinking_a_held_lock(tmp_path, monkeypatch):
    unlink, were_free = Path.unlink, []

    def as_on_windows(path, **options):
        with path.open() as file:
            were_free.append(fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None)
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    with sole_writer(tmp_path / "new"):
        pass
    assert were_free and not (tmp_path / "new").exists()
