"""One writer at a time, also where there is no flock."""

import errno
import fcntl
import os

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
