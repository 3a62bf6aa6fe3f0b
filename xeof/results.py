"""How a result shows itself, in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from html import escape


class Described(ABC):
    """Shown as a heading and a table of facts."""

    @property
    @abstractmethod
    def heading(self) -> str:
        """What the result is, in a few words."""

    @abstractmethod
    def facts(self) -> dict[str, str]:
        """The rows of the table, as plain text."""

    def __repr__(self) -> str:
        facts = self.facts()
        width = max(map(len, facts))
        return "\n".join([f"<{self.heading}>", *(f"  {k:{width}}  {v}" for k, v in facts.items())])

    def _repr_html_(self) -> str:
        left = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(fact)}</td></tr>"
            for name, fact in self.facts().items()
        )
        # These classes keep MathJax from reading a "$" in a name as the start of a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><strong>{escape(self.heading)}</strong>'
            f"<table>{rows}</table></div>"
        )
