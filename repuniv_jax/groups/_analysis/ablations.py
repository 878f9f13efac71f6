"""The loss with parts of the circuit removed or kept alone."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from repuniv_jax.groups._algebra import fourier
from repuniv_jax.groups._algebra.fourier import IrrepMask, Irreps
from repuniv_jax.groups._analysis.applicability import require_weights
from repuniv_jax.groups._analysis.irreps import clusters_given
from repuniv_jax.groups._analysis.pairs import (
    NeuronMeans,
    Row,
    loss_by_product,
    neuron_means,
    sum_over_rows,
)
from repuniv_jax.groups._model.editing import element_weights
from repuniv_jax.groups._model.loss import Block, in_blocks, pair_losses
from repuniv_jax.groups._model.view import as_seen, view_of
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Data, Measures, Params, full_precision, sum_over_blocks


@full_precision
def ablations(task: GroupSettings, params: Params, irreps: Irreps) -> dict[str, Float[Array, ""]]:
    """The loss on all pairs under each of the paper's ablations of the chosen irreps.

    Hidden and unembedding ablations read the transformer's logits from its neurons alone, without
    the skip connection. `irreps` are names or a mask.
    """
    mask = fourier.mask_of(task.group, irreps)
    return ablations_given(task, params, neuron_means(task, params), mask)


def ablations_given(
    task: GroupSettings, params: Params, means: NeuronMeans, irreps: IrrepMask
) -> dict[str, Array]:
    group, n, readout = task.group, task.group.order, view_of(task, params).readout.T
    from_a, from_b, from_ab = (fourier.project(group, x, irreps) @ readout for x in means[:3])
    projector = fourier.combine_projectors(group, jnp.asarray(irreps, jnp.float32))
    key_readout = readout @ projector
    mean_logits = sum_over_rows(task, params, lambda row: row.logits) / n
    weights = irreps * fourier.traces(group, mean_logits) / fourier.ranks(group)
    characters = fourier.combine_projectors(group, weights)
    own_irrep = jax.nn.one_hot(clusters_given(task, params, means).irrep, len(irreps), axis=0)
    exact = fourier.project(group, means.by_ab, own_irrep * irreps[:, None]) @ readout

    def losses(row: Row) -> dict[str, Array]:
        hidden, key_part = row.neurons @ readout, row.neurons @ key_readout
        edited = {
            "baseline": row.logits,
            "logits_removed": row.logits - characters,
            "hidden_ab_removed": hidden - from_ab,
            "hidden_a_removed": hidden - from_a[row.a][None],
            "hidden_b_removed": hidden - from_b[row.b],
            "unembed_only": key_part,
            "unembed_residual": hidden - key_part,
        }
        return {name: loss_by_product(task, logits).mean() / n for name, logits in edited.items()}

    # These depend on the product alone, so one row stands for all pairs.
    kept = {"logits_only": characters, "hidden_ab_only": from_ab, "exact_matrices": exact}
    alone = {name: loss_by_product(task, logits).mean() for name, logits in kept.items()}
    return alone | sum_over_rows(task, params, losses)


@full_precision
def progress_measures(task: GroupSettings, params: Params, data: Data, irreps: Irreps) -> Measures:
    """Restricted loss, excluded loss and squared weight norm, for the chosen irreps together
    and for each irrep alone.

    Restricted loss keeps only the neurons' `rho(ab)` directions, on all pairs. Excluded loss
    removes them, on the training pairs. The norm is that of the embeddings and the unembedding
    inside the irreps. Those of each irrep alone are named `irrep_...[irrep]`.
    """
    require_weights(task, "progress_measures")
    group, view = task.group, view_of(task, params)
    by_product = neuron_means(task, params).by_ab @ view.readout.T
    masks = jnp.vstack([fourier.mask_of(group, irreps), jnp.eye(len(group.irreps), dtype=bool)])
    circuits = jax.lax.map(lambda mask: fourier.project(group, by_product, mask), masks)

    def excluded_losses(block: Block) -> Array:
        (a, b, labels), weights = block
        ab = jnp.asarray(task.answers)[a, b]
        logits = view.run(a, as_seen(task, b))[0] @ view.readout.T
        return jax.lax.map(
            lambda x: jnp.sum(weights * pair_losses(task, logits - x[ab], labels)), circuits
        )

    measures = {
        "restricted_loss": loss_by_product(task, circuits).mean(-1),
        "excluded_loss": sum_over_blocks(excluded_losses, in_blocks(task, data["train_examples"])),
        "key_norm_sq": masks @ fourier.energy(group, element_weights(task, params)).sum(1),
    }
    each = {f"irrep_{name.removeprefix('key_')}[irrep]": x[1:] for name, x in measures.items()}
    return {name: x[0] for name, x in measures.items()} | each
