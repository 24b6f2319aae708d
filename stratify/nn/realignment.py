"""From one cohort's prepared omics to the inputs of a network that was trained on another's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class MatchedFeatures(Stage):
    """Each trained feature, from the column of the same name and on its old scale. A missing one is constant."""

    columns: Tensor  # (p,) of the new omic
    scales: Tensor  # (p,) 0 for a missing feature
    shifts: Tensor  # (p,)

    def __init__(self) -> None:
        super().__init__()

    def forward(self, values: Tensor) -> Tensor:
        return values[:, self.columns] * self.scales + self.shifts


@storable
class Realignment(Stage):
    """`sources` has each trained omic's position among the new ones, or None if the cohort lacks it."""

    def __init__(
        self, sources: Sequence[int | None], features: Sequence[MatchedFeatures] | nn.ModuleList
    ) -> None:
        super().__init__()
        self.sources = list(sources)
        self.features = nn.ModuleList(features)

    def forward(self, omics: Sequence[Tensor], present: Tensor) -> tuple[list[Tensor], Tensor]:
        nobody = torch.zeros_like(present[:, 0])
        has = [nobody if source is None else present[:, source] for source in self.sources]
        stages = zip(self.features, self.sources, has, strict=True)
        return [match(omics[source or 0]) * there[:, None] for match, source, there in stages], torch.stack(
            has, 1
        )
