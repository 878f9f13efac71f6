import numpy as np

from repuniv_jax import figures, subleq

TASK, PARAMS = subleq.constructed_network()
STATES = np.stack([subleq.built_in_program("add", TASK.machine, [x, 1]).state for x in (19, -4)])
MEM_A = STATES[0, 1] + 1  # its position


def test_patching_the_fetching_head_gives_the_other_states_result():
    logits, cache = TASK.run_with_cache(PARAMS, STATES)
    following = np.asarray(subleq.step(TASK.machine, STATES))
    assert (logits.argmax(-1) + TASK.machine.lowest == following).all()
    assert cache["blocks.1.attn.hook_pattern"][0, 0, 0, MEM_A] == 1
    assert cache["blocks.1.attn.hook_z"][:, 0, 0, 0].tolist() == [19, -4]

    swapped = TASK.run_with_hooks(PARAMS, STATES, {"blocks.1.attn.hook_z": lambda z: z[::-1]})
    written = STATES[0, 2] + 1
    assert (swapped.argmax(-1)[:, written] + TASK.machine.lowest).tolist() == [4, -19]


def test_the_figure_shows_each_heads_pattern():
    panels = [x for x in figures.attention_on_state((TASK, PARAMS), STATES[0]).axes if x.images]
    assert len(panels) == TASK.n_layers * TASK.n_heads
    assert panels[TASK.n_heads].images[0].get_array()[0].argmax() == MEM_A
    assert panels[TASK.n_heads].get_title() == "1.0\npc to mem[a]"
