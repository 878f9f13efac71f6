import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from repuniv_jax._device import compiling
from repuniv_jax._device.compiling import Effort
from repuniv_jax._device.cores import in_threads
from repuniv_jax._device.mapping import RunMapper


def test_items_are_worked_on_at_once_and_keep_their_order():
    both_have_begun = threading.Barrier(2, timeout=60)

    def inner_threads(item):
        both_have_begun.wait()
        inner = in_threads(lambda _: threading.get_ident(), range(3), threads=2)
        return item, set(inner) == {threading.get_ident()}

    assert in_threads(inner_threads, "abcd", threads=2) == [(item, True) for item in "abcd"]


def test_a_thread_computes_as_its_caller_would():
    with jax.enable_x64(), np.errstate(divide="raise"):
        found = in_threads(lambda _: (jnp.ones(1).dtype, np.geterr()["divide"]), range(2), 2)
    assert found == [(np.float64, "raise")] * 2


def test_an_error_ends_the_work_of_other_threads():
    has_begun = threading.Event()

    def work(item):
        if item == 0:
            has_begun.wait()
            raise ValueError("the first failed")
        has_begun.set()
        while True:  # only being abandoned ends this
            in_threads(abs, [1], threads=1)

    with pytest.raises(ValueError, match="the first failed"):
        in_threads(work, range(2), threads=2)


@pytest.mark.usefixtures("cpu_backend")
def test_a_program_is_compiled_once_with_the_care_that_its_calls_repay(monkeypatch):
    efforts, build = [], compiling.build

    def noted(*arguments, effort):
        efforts.append(effort)
        return build(*arguments, effort=effort)

    def squares(_, x):
        return jnp.sum(x**2)

    monkeypatch.setattr(compiling, "build", noted)
    stack = np.arange(6000, dtype="f4").reshape(6, -1) / 6000
    for calls in (1, 10**4, 10**6):
        mapper = RunMapper(threads=3, calls=calls)
        found = in_threads(lambda _, x=mapper: x("", squares, None, stack), range(3), threads=3)
        np.testing.assert_allclose(found, [np.sum(stack**2, axis=1)] * 3, rtol=1e-5)
    assert efforts == [Effort.LEAST, Effort.ONCE, Effort.PLAIN]
