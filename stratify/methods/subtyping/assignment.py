"""Subtypes for the patients who were not clustered: new ones, and in a large cohort all but the landmarks."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.methods.subtyping.clustering import Clustering
from stratify.nn.view import fit_views
from stratify.nn.vote import NeighbourVote

_BLOCK_PATIENTS = 128  # assigned at once; more would fall out of a CPU's cache


@torch.no_grad()
def assign(assigner: nn.Module, prepared: Prepared) -> tuple[Tensor, Tensor]:
    """Each patient's label, counted from 0, and its confidence."""
    parts = (values.split(_BLOCK_PATIENTS) for values in (prepared.present, *prepared.omics.values()))
    results = [assigner(omics, present) for present, *omics in zip(*parts, strict=True)]
    labels, confidence = (torch.cat(part, -1) for part in zip(*results, strict=True))
    return labels, confidence.clamp(0, 1)


@torch.no_grad()
def add_assigner(found: Clustering, landmarks: Prepared) -> Clustering:
    """The clustering with an assigner and confidence: the method's own, or else the neighbours' vote."""
    assert found.k is not None
    assigner, confidence = found.assigner, found.confidence
    if assigner is None:
        assigner = vote = _vote(found, landmarks, found.labels[found.k])
        confidence = vote.confidence() if confidence is None else confidence
    assigner.eval()
    if confidence is None:
        _, confidence = assign(assigner, landmarks)
    return replace(
        found, assigner=assigner, confidence=torch.as_tensor(confidence, device=landmarks.present.device)
    )


@torch.no_grad()
def labels_of_all(
    found: Clustering, landmarks: Prepared, rows: Tensor, prepared: Prepared
) -> tuple[dict[int, Tensor], Tensor | None]:
    """All patients' labels at each K and their confidence, from a clustering of the `landmarks` at `rows`."""
    if len(rows) == len(prepared.patients):
        order = rows.argsort()
        confidence = None if found.confidence is None else found.confidence[order]
        return {k: labels[order] for k, labels in found.labels.items()}, confidence

    found = add_assigner(found, landmarks)
    assert found.k is not None and found.assigner is not None and found.confidence is not None
    own, confidence = assign(found.assigner, prepared)
    confidence[rows] = found.confidence.to(confidence)
    assigned = {found.k: own}
    if compared := sorted(found.labels.keys() - {found.k}):
        vote = _vote(found, landmarks, torch.stack([found.labels[k] for k in compared]))
        assigned |= zip(compared, assign(vote, prepared)[0], strict=True)
    return {k: labels.index_put((rows,), found.labels[k]) for k, labels in assigned.items()}, confidence


def _vote(found: Clustering, landmarks: Prepared, labels: Tensor) -> NeighbourVote:
    views = found.views or fit_views(list(landmarks.omics.values()), landmarks.present)
    return NeighbourVote.of(views, labels, found.view_weights)
