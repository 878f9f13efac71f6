"""What our own two studies share with the framework. It is not public."""

# ruff: noqa: F401

from repuniv_jax._similarity.networks import Intervention, respond, respond_to_each
from repuniv_jax.stats._similarity import linear_cka
