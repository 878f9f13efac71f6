"""The kind of device that code is being traced for."""

import jax

AMPERE = 8.0
"""The compute capability of the first cards whose tensor cores have every format that we use."""

# JAX keys its caches on these, so a trace made for one device never serves another.
tracing_for = jax.make_user_context(None)
"""`with tracing_for("gpu"):` takes a GPU's code paths, whatever device is here."""
tracing_for_card = jax.make_user_context(None)
"""Within that, `with tracing_for_card(9.0):` also uses what only such an NVIDIA card can run."""


def platform() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return tracing_for.value or jax.default_backend()


def on_cpu() -> bool:
    """Whether code should take a CPU's path: it is not being traced for an accelerator."""
    return platform() == "cpu"


def compute_capability() -> float:
    """NVIDIA's number for the card's generation: 8.0 for an A100, and 9.0 for an H100.

    It is 0 where code is being traced for any other kind of device.
    """
    if platform() != "gpu":
        return 0.0
    device = jax.local_devices()[0]
    is_nvidia = "cuda" in device.client.platform_version
    return tracing_for_card.value or (float(device.compute_capability) if is_nvidia else 0.0)
