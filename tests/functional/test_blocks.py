import pickle

import pandas as pd
import pytest
import torch

import stratify
from stratify.data.synthetic import make_cohort
from stratify.functional import blocks
from stratify.functional.blocks import Columns
from stratify.functional.distances import row_products
from stratify.nn.view import View


def use_narrow_blocks(monkeypatch, kept=0):
    for name, value in {"_BLOCK_VALUES": 0, "_MIN_COLUMNS": 17, "_KEPT_VALUES": kept}.items():
        monkeypatch.setattr(blocks, name, value)


@pytest.mark.parametrize("kept", [0, 10**6])
def test_a_matrix_in_blocks_is_the_whole_matrix(monkeypatch, generator, kept):
    use_narrow_blocks(monkeypatch, kept)
    x, weights, rows = torch.randn(9, 40, generator=generator), torch.arange(40.0), torch.tensor([7, 2, 3])
    columns, whole = Columns(x).of_rows(rows).times(weights), x[rows] * weights
    assert (columns.height, columns.width, len(list(columns))) == (3, 40, 3)
    for found, expected in [
        (columns.gram(), whole @ whole.T),
        (columns @ x.T, whole @ x.T),
        (columns.row_products(x), x @ whole.T),
        (columns.combine(x[:, :3]), x[:, :3] @ whole),
        (columns.take(weights % 3 == 0), whole[:, ::3]),
    ]:
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"centre_patients": 0.3, "unit": True}, {"standardize": True}])
def test_a_view_gives_the_distances_between_its_points(monkeypatch, generator, options):
    use_narrow_blocks(monkeypatch)
    x = 50 + torch.randn(12, 40, generator=generator)
    x[5] = x[2]
    view = View(**options).fit(x, torch.arange(12) > 0)
    distances, points = view(x, distances=True), view(x).double()
    torch.testing.assert_close(distances, torch.cdist(points, points).square().float(), rtol=1e-4, atol=1e-4)
    assert distances[2, 5] == 0


@pytest.mark.parametrize(
    "model",
    [
        stratify.Stratifier(3),
        stratify.SubtypeClassifier(),
        stratify.SubtypeClassifier(panel=5),
        stratify.CoxRisk(),
    ],
    ids=["auto", "classifier", "panel", "cox"],
)
def test_the_size_of_the_blocks_changes_no_result(monkeypatch, model):
    cohort = make_cohort(90, 3, n_features=(80, 40), separation=1, missing=0.1)
    expected = model.fit(cohort).predict_table(cohort)
    use_narrow_blocks(monkeypatch)
    found = pickle.loads(pickle.dumps(model.fit(cohort))).predict_table(cohort)
    pd.testing.assert_frame_equal(found, expected, atol=2e-3)


def test_large_products_work_under_autocast_and_vmap():
    x = torch.randn(2, 450, 100, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(torch.vmap(row_products)(x, x), x @ x.mT, atol=1e-3, rtol=1e-4)
    with torch.autocast("cpu"):
        assert row_products(x, x).dtype == torch.bfloat16


def test_a_tall_matrix_is_computed_once_for_many_passes():
    x, calls = torch.ones(9000, 1000), []
    doubled = Columns(x).map(lambda block, part: calls.append(part) or 2 * block).for_many_passes()
    assert [doubled.sum(lambda block, _: block.mean()).item() for _ in range(3)] == [2] * 3 and len(
        calls
    ) == 1
