import re

import numpy as np
import pytest

import rayknit

torch = pytest.importorskip("torch", reason="needs PyTorch")
torch_scatter = pytest.importorskip("torch_scatter")

# Group 1 is empty.
INDEX = [3, 0, 2, 0, 3, 3]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    return request.param


def compute_all(src, index, dim, dim_size=None):
    return (
        torch_scatter.scatter_sum(src, index, dim, None, dim_size),
        torch_scatter.scatter_mean(src, index, dim, None, dim_size),
        torch_scatter.scatter_softmax(src, index, dim),
        *torch_scatter.scatter_max(src, index, dim, None, dim_size),
    )


@pytest.mark.parametrize("shape, dim", [((6,), -1), ((2, 6, 3), 1), ((2, 6, 3), -2), ((6, 2), 0)])
@pytest.mark.parametrize("dim_size", [None, 5])
@pytest.mark.parametrize("is_expanded", [False, True])
def test_results_equal_reductions_of_each_group(shape, dim, dim_size, is_expanded, device):
    src, index = torch.randn(shape, device=device) - 1000, torch.tensor(INDEX, device=device)
    expanded = index.expand_as(src.movedim(dim, -1)).movedim(-1, dim)
    results = compute_all(src, expanded if is_expanded else index, dim, dim_size)
    sums, means, weights, maxima, indices = (result.movedim(dim, 0) for result in results)
    assert len(sums) == len(means) == len(maxima) == (dim_size or 4)
    assert not (sums[1].any() or means[1].any() or maxima[1].any()) and (indices[1] == 6).all()
    for group in (0, 2, 3):
        members = (index == group).nonzero()[:, 0]
        values = src.movedim(dim, 0)[members]
        for actual, expected in [
            (sums[group], values.sum(0)),
            (means[group], values.mean(0)),
            (weights[members], values.softmax(0)),
            (maxima[group], values.amax(0)),
            (indices[group], members[values.argmax(0)]),
        ]:
            np.testing.assert_allclose(actual.cpu(), expected.cpu(), rtol=1e-5, strict=True)


def test_gradients_match_finite_differences(device):
    src = torch.randn(2, 6, device=device, dtype=torch.float64, requires_grad=True)
    index = torch.tensor(INDEX, device=device)
    assert torch.autograd.gradcheck(lambda values: compute_all(values, index, 1)[:4], src, nondet_tol=1e-12)


def test_half_precision_sums_do_not_saturate(device):
    src, index = torch.ones(5000, device=device).half(), torch.zeros(5000, device=device).long()
    with torch.autocast(device):
        sums, means, weights = compute_all(src, index, 0)[:3]
    assert sums.dtype == means.dtype == weights.dtype == torch.float16
    assert sums.item() == 5000 and means.item() == 1 and weights[0].item() == pytest.approx(2e-4, rel=1e-3)


def test_out_ties_nan_integers_and_empty_input(device):
    src, index = torch.tensor([1, 5, 2, 5, 4, -9], device=device), torch.tensor(INDEX, device=device)
    assert torch_scatter.scatter_mean(src, index).tolist() == [5, 0, 2, -2]
    assert torch_scatter.scatter_max(src, index)[1].tolist() == [1, 6, 2, 4]
    assert torch_scatter.scatter_max(torch.where(src == 1, torch.nan, src), index)[0][3].isnan()
    out = torch.full((4,), 3, device=device)
    assert torch_scatter.scatter_max(src, index, out=out)[0].tolist() == [5, 3, 3, 4]
    assert torch_scatter.scatter_sum(src, index, out=out) is out and out.tolist() == [15, 3, 5, 0]
    assert [result.shape for result in compute_all(src[:0].float(), index[:0], 0)] == [(0,)] * 5


@pytest.mark.parametrize(
    "change, message",
    [
        ({"index": torch.tensor(INDEX).int()}, "index is torch.int32"),
        ({"index": INDEX}, "index is a list"),
        ({"index": torch.tensor(INDEX[1:])}, "index has the shape [5]"),
        ({"index": -torch.tensor(INDEX)}, "index contains -3"),
        ({"index": torch.tensor(INDEX, device="meta")}, "index is on meta, and src is on cpu"),
        ({"dim_size": 3}, "index contains 3"),
        ({"dim": 2}, "dim is 2, and src has 2 axes"),
        ({"out": torch.zeros(3, 4)}, "out has the shape [3, 4], and must have [2, 4]"),
        ({"out": torch.zeros(2, 4).double()}, "out is torch.float64"),
    ],
)
def test_invalid_arguments_are_named(change, message):
    with pytest.raises(rayknit.InputError, match=re.escape(message)):
        torch_scatter.scatter_sum(**{"src": torch.ones(2, 6), "index": torch.tensor(INDEX)} | change)
