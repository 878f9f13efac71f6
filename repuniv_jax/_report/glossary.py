"""The words that any report may use, and how a page explains them."""

import re
from collections.abc import Iterable, Mapping

from markupsafe import Markup

TERMS = {
    "run": "One network, trained from one seed.",
    "seed": "The number that fixes a run's random choices: its first weights and its data.",
    "arm": "All the runs that have the same settings, and differ only in their seeds.",
    "held-out": "Kept out of training, so that a network cannot have memorised it.",
    "interval": (
        "The range in parentheses after a figure. With other seeds the figure would come out a "
        "little differently, and 95% of such ranges hold the true value."
    ),
    "null": "What a measure gives where the thing that it looks for is known to be absent.",
    "snapshot": "A copy of a run's weights, saved part of the way through training.",
    "diverged": "Its loss or its weights became infinite, or stopped being numbers.",
    "random rotation": (
        "Mixing a layer's neurons at random. The layer still holds the same information, but its "
        "single neurons no longer mean anything."
    ),
    "column of the input": (
        "One piece of an input, such as one bit, one position of a sequence, or one patch of an "
        "image."
    ),
    "CKA": (
        "Centred kernel alignment. It is 1 if two layers treat the same inputs as similar, "
        "whichever neurons do the work."
    ),
    "significant": (
        "Unlikely to be luck. If nothing really differed, the chance that any of the tests in a "
        "table would say so is at most 5%."
    ),
    "corrected p": (
        "The chance of so clear a result by luck alone, raised by Holm's method to allow for the "
        "number of tests. Below 0.05 it counts as significant."
    ),
    "sibling": "One of several runs that were the same network until they were forked.",
}


class Glossary:
    """It remembers which words a page has used, in the order in which the page is written."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._terms, self._linked = dict(terms), set[str]()
        words = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![\w=-])({words})s?(?![\w=-])", re.IGNORECASE)
        self._spellings = {term.lower(): term for term in terms}
        self._used, self._explained = dict[str, str](), set[str]()

    def link(self, text: str) -> Markup:
        """Text as HTML, in which a word links to its entry the first time that a part uses it."""
        html, done = Markup(), 0
        for match in self._pattern.finditer(text):
            term = self._spellings[match[1].lower()]
            if term not in self._linked:
                self._linked.add(term)
                meaning = self._used[term] = self._terms[term]
                link = Markup('<a class="term" href="#{}" title="{}">{}</a>')
                html += text[done : match.start()] + link.format(anchor(term), meaning, match[0])
                done = match.end()
        return html + text[done:]

    def end_part(self) -> list[tuple[str, str]]:
        """The words that have appeared for the first time since the last call."""
        new = [
            (term, meaning) for term, meaning in self._used.items() if term not in self._explained
        ]
        self._explained.update(self._used)
        self._linked.clear()
        return new

    def entries(self) -> Iterable[tuple[str, str, str]]:
        return [(anchor(x), x, self._used[x]) for x in sorted(self._used, key=str.lower)]


def anchor(term: str) -> str:
    return "term-" + re.sub(r"\W+", "-", term.lower())
