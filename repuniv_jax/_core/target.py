"""The kind of device that code is being traced for."""

import jax

# JAX keys its caches on this, so a trace made for one platform never serves another.
tracing_for = jax.make_user_context(None)
"""`with tracing_for("gpu"):` takes a GPU's code paths, whatever device is here."""


def platform() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return tracing_for.value or jax.default_backend()


def on_cpu() -> bool:
    """Whether code should take a CPU's path.

    Returns:
        True unless it is being traced for an accelerator.
    """
    return platform() == "cpu"
