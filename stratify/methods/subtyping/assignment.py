"""Subtypes for the patients of a large cohort who were not landmarks."""

import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.methods.subtype_model import apply_predictor
from stratify.methods.subtyping.clustering import Clustering
from stratify.nn.view import fit_views
from stratify.nn.vote import NeighbourVote

_BLOCK_PATIENTS = 128  # assigned at once; more would fall out of a CPU's cache


@torch.no_grad()
def labels_of_all(
    found: Clustering, landmarks: Prepared, rows: Tensor, prepared: Prepared
) -> dict[int, Tensor]:
    """All patients' labels at each K, from a clustering of the `landmarks` at `rows`.

    Their neighbours among the landmarks vote, at every K at once, unless the method has an assigner.
    """
    if len(rows) == len(prepared.patients):
        return {k: labels[rows.argsort()] for k, labels in found.labels.items()}

    assigned = {}
    if found.assigner is not None and found.k is not None:
        assigned[found.k], _ = apply_predictor(found.assigner.eval(), prepared, found.k)
    if others := sorted(found.labels.keys() - assigned.keys()):
        views = found.views or fit_views(list(landmarks.omics.values()), landmarks.present)
        vote = NeighbourVote.of(
            views, torch.stack([found.labels[k] for k in others]), found.view_weights
        ).eval()
        parts = (values.split(_BLOCK_PATIENTS) for values in (prepared.present, *prepared.omics.values()))
        voted = torch.cat([vote(omics, present)[0] for present, *omics in zip(*parts, strict=True)], -1)
        assigned |= zip(others, voted, strict=True)
    return {k: labels.index_put((rows,), found.labels[k]) for k, labels in assigned.items()}
