import torch

from stratify.evaluation.statistics.stability import resamples, resampling_stability


def test_five_subsamples_leave_everyone_out_once(generator):
    rows = torch.cat(list(resamples(100, 80, 5, generator)))
    assert rows.bincount().tolist() == [4] * 100


def test_small_subsamples_still_reach_everyone(generator):
    assert len(torch.cat(list(resamples(103, 21, 5, generator))).unique()) == 103


def test_renumbering_is_no_change_and_a_move_is(generator):
    reference = (torch.arange(60) % 3)[None]
    renumbered = (reference + 1) % 3
    renumbered[0, 7] = 0
    stability = resampling_stability(
        reference, lambda rows: (rows, renumbered[:, rows]), resamples(60, 48, 5, generator)
    )
    assert stability.kept[0].tolist() == [float(patient != 7) for patient in range(60)]
    assert (stability.ari == 1).sum() == 1  # only in the subsample without patient 7
