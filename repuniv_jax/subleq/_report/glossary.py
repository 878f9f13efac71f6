"""The SUBLEQ study's words."""

TERMS = {
    "SUBLEQ": (
        "A computer with a single instruction, written a b c. It subtracts the memory cell at "
        "address a from the one at address b, and jumps to c if the result is at most zero."
    ),
    "state": (
        "All that the computer holds at one moment: its memory, and which instruction is next."
    ),
    "pc": "The program counter, which is the address of the instruction to run next.",
    "mem[a]": "The value in the memory cell at address a.",
    "hand-built": (
        "A transformer whose weights were set by hand so that it runs the computer exactly. We "
        "know how it works, so it is what the trained ones are compared with."
    ),
    "pointing head": (
        "The attention head that a network most needs in order to read mem[a], or mem[b]."
    ),
    "k_off": (
        "How much a head's keys for two different positions overlap, from 0 to 1. It is the "
        "measure of Kyrillidis's post."
    ),
    "s_off": (
        "How much a head's attention scores for two different positions overlap, from 0 to 1. "
        "Unlike k_off, it changes only if the attention does."
    ),
    "probe": "A linear map that is fitted to read one quantity from a network's activations.",
    "patching": (
        "Copying one position's activations from another state's forward pass, to see whether that "
        "state's answer comes with them."
    ),
    "R²": "The share of a quantity's variation that a fit explains. 1 is a perfect fit.",
}
