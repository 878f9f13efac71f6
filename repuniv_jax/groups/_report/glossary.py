"""The group study's words, for a reader who knows no representation theory."""

TERMS = {
    "group": (
        "A set of elements, with a rule that combines any two of them, a and b, into a third, "
        "their product ab. For example, S5 is the 120 ways to shuffle five cards."
    ),
    "irrep": (
        "A way to write each element of the group as a small matrix, so that multiplying the "
        "matrices multiplies the elements. A group has a fixed list of them, each with a name."
    ),
    "generalised": "It gets at least 99% of the held-out pairs right.",
    "grokked": (
        "It began to generalise, which may be long after it had memorised its training pairs."
    ),
    "grok step": "The step at which a run first generalised.",
    "logit": "The score that a network gives to one possible answer. The highest score wins.",
    "key": (
        "An irrep is key in a network if its pattern shows in the network's logits. This is the "
        "paper's test, and a network that only memorises passes it for every irrep."
    ),
    "lookup table": "A network that stores the answer to each pair, and has no rule.",
    "character": (
        "The sum of the diagonal of an irrep's matrix. The paper says that the logit of an answer "
        "c is the character of ab times the inverse of c, which is largest when c is ab."
    ),
    "subgroup": "Some of the group's elements that form a group by themselves.",
    "coset": (
        "One of the equal parts into which a subgroup cuts the group. For example, all the "
        "shuffles that send the first card to the same place form a coset."
    ),
    "circuit": "A set of neurons that work together, in one irrep, to score the answers.",
    "ablation": "Removing a part of a network, to see whether the network needs it.",
    "loss barrier": "How far the loss rises on the straight line between two networks' weights.",
    "AUC": "A score for a prediction, on which 0.5 is guessing and 1 is always right.",
}
