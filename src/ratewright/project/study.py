"""The result of running a project file."""

from dataclasses import dataclass
from pathlib import Path

from ratewright.core.display import Displayable, DisplayBlock
from ratewright.project.model_selection import Choice
from ratewright.tariff.impact import Impact
from ratewright.tariff.tariff import Tariff


@dataclass(frozen=True, repr=False)
class Study(Displayable):
    """The result of `rw.run`.

    Attributes
    ----------
    choices : dict of str to Choice
        Each model of the project, with its candidates, comparison, search and validation.
    tariff : Tariff or None
        The adjusted tariff, if the project has one.
    impact : Impact or None
        The tariff's changes against the current prices, if the project asks for them.
    files : tuple of Path
        The files written.
    """

    choices: dict[str, Choice]
    tariff: Tariff | None = None
    impact: Impact | None = None
    files: tuple[Path, ...] = ()

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the display blocks of each model, the tariff and the impact."""
        parts = [*self.choices.values(), *filter(None, [self.tariff, self.impact])]
        return [block for part in parts for block in part.build_blocks()]
