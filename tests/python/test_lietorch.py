"""Tests the Python side of lietorch and lietorch_backends. tests/track/lie_groups_test.cpp tests every kernel."""

import math
import pickle
import re
from pathlib import Path

import lietorch_backends
import numpy as np
import pytest

import rayknit

torch = pytest.importorskip("torch", reason="needs PyTorch")
lietorch = pytest.importorskip("lietorch")
SO3, RxSO3, SE3, Sim3 = GROUPS = lietorch.SO3, lietorch.RxSO3, lietorch.SE3, lietorch.Sim3

each_group = pytest.mark.parametrize("group", GROUPS)


@pytest.fixture(params=["cpu", "cuda"])
def options(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    return {"device": request.param, "dtype": torch.float64}


def assert_close(actual, expected, tolerance):
    """torch.testing.assert_close would take seconds to import its dependencies."""
    np.testing.assert_allclose(actual.cpu(), expected.cpu(), rtol=tolerance, atol=tolerance, strict=True)


def make_tangents(group, options):
    """Returns tangents whose angles are zero, nearly zero, ordinary and nearly pi."""
    tangents = 0.5 * torch.randn(4, group.manifold_dim, **options)
    angular = tangents[:, 3:6] if group in (SE3, Sim3) else tangents[:, :3]
    angular *= torch.tensor([0, 1e-7, 1, math.pi - 1e-3], **options)[:, None] / angular.norm(dim=-1, keepdim=True)
    return tangents


def to_algebra_matrix(group, tangents):
    padding = (0 if group in (SE3, Sim3) else 3, 0 if group in (RxSO3, Sim3) else 1)
    tx, ty, tz, x, y, z, sigma = torch.nn.functional.pad(tangents, padding).unbind(-1)
    zero = torch.zeros_like(x)
    entries = [sigma, -z, y, tx, z, sigma, -x, ty, -y, x, sigma, tz, zero, zero, zero, zero]
    return torch.stack(entries, -1).unflatten(-1, (4, 4))


@each_group
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-5), (torch.float64, 1e-13)])
def test_group_laws_and_the_matrix_exponential(group, dtype, tolerance, options):
    options |= {"dtype": dtype}
    a = make_tangents(group, options)
    x, y, z = group.exp(a), group.Random(4, sigma=0.5, **options), group.Random((4,), sigma=0.5, **options)
    b, p = torch.randn_like(a) / 2, torch.randn(4, 4, **options)
    for actual, expected in [
        (x.matrix(), torch.linalg.matrix_exp(to_algebra_matrix(group, a).double()).to(dtype)),
        (x.log(), a),
        ((x * x.inv()).data, group.IdentityLike(x).data),
        (((x * y) * z).data, (x * (y * z)).data),
        ((x * y) * p, x * (y * p)),
        (x * p[:, :3], (x.matrix()[:, :3, :3] @ p[:, :3, None])[..., 0] + x.translation()[:, :3]),
        ((x * group.exp(b)).matrix(), x.retr(x.adj(b)).matrix()),
        ((x.adjT(a) * b).sum(-1), (a * x.adj(b)).sum(-1)),
        (x.Jinv(a), a),
    ]:
        assert_close(actual, expected, tolerance)


@each_group
def test_autograd_matches_finite_differences(group, options):
    def evaluate(a, b, p):
        x, y = group.exp(a), group.exp(b)
        converted = [other(x).vec() for other in GROUPS]
        results = [x.log(), (y * x.inv() * x).log(), x.adj(b), x.adjT(b), x * p, y * p[:, :3], x.matrix(), *converted]
        return torch.cat([result.flatten() for result in results])

    inputs = (
        make_tangents(group, options),
        torch.randn(1, group.manifold_dim, **options) / 2,
        torch.randn(4, 4, **options),
    )
    assert torch.autograd.gradcheck(
        evaluate, [x.requires_grad_() for x in inputs], atol=1e-7, rtol=1e-7, fast_mode=True
    )


@each_group
def test_vectors_get_euclidean_gradients(group, options):
    values = group.exp(make_tangents(group, options)).data.requires_grad_()
    assert torch.autograd.gradcheck(lambda v: group.InitFromVec(v).log(), values, atol=1e-7, rtol=1e-7)


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 1), (2, 1, 1), (1, 1, 1), (1, 3, 1), (2, 1, 5), (1, 1, 5)])
@pytest.mark.parametrize("point_shape", [(2, 3, 5), (1, 3, 1)])
def test_broadcasting_equals_copying(shape, point_shape, options):
    a, p = torch.randn(*shape, 6, **options).requires_grad_(), torch.randn(*point_shape, 4, **options).requires_grad_()
    common_shape = torch.broadcast_shapes(shape, point_shape)
    actual = SE3.exp(a) * p
    expected = SE3.exp(a.expand(*common_shape, 6)) * p.expand(*common_shape, 4)
    assert torch.equal(actual, expected)
    gradients = [torch.autograd.grad(result.square().sum(), (a, p)) for result in (actual, expected)]
    for pair in zip(*gradients, strict=True):
        assert_close(*pair, 1e-12)


def test_elements_index_and_convert_like_tensors(options):
    x = SE3.Random(2, 3, **options)
    assert x[0, 1].shape == () and x[0, 1].log().shape == (6,) and x[:, :0].matrix().shape == (2, 0, 4, 4)
    assert (x[:, :0, None] * torch.ones(1, 1, 5, 3, **options)).shape == (2, 0, 5, 3)
    assert x.view((6,)).tangent_shape == (6, 6) and x.float().cpu().double().dtype == torch.float64
    assert torch.equal(lietorch.stack(x.unbind(1), 1).data, lietorch.cat([x[:1], x[1:]], 0).data)
    assert torch.equal(SE3(Sim3(x)).data, x.data) and torch.equal(SO3(x).data, x.quaternion())
    assert torch.equal(Sim3(SO3(x)).matrix(), RxSO3(Sim3(x)).matrix())
    assert torch.equal(x.scale(torch.tensor(2, **options)).translation()[..., :3], 2 * x.data[..., :3])
    assert torch.equal(pickle.loads(pickle.dumps(x)).data, x.data)
    x[0] = SE3.Identity(3, **options)
    assert not x[0].log().any() and x[1].log().all()


def test_sgd_moves_a_parameter_to_its_target(options):
    target = Sim3.Random(3, sigma=0.3, **options)
    parameter = lietorch.LieGroupParameter(Sim3.IdentityLike(target))
    for _ in range(40):
        (gradient,) = torch.autograd.grad((parameter * target.inv()).log().square().sum(), parameter)
        parameter.add_(gradient, alpha=-0.25)
    assert_close(parameter.group.data, target.data, 1e-9)


def test_backends_return_arrays_of_the_callers_library(library):
    x = library.from_numpy(np.float32([[1, 2, 3, 0, 0, 2, 0]]))
    assert library.to_numpy(lietorch_backends.inv(3, x)) == pytest.approx(
        np.float32([[1, 2, -3, 0, 0, -1, 0]]), abs=1e-5
    )
    assert lietorch_backends.as_matrix(3, x).shape == (1, 4, 4) and lietorch_backends.projector(3, x).shape == (1, 7, 7)
    assert [gradient.shape for gradient in lietorch_backends.mul_backward(3, x, x, x)] == [(1, 7), (1, 7)]
    assert lietorch_backends.logm(3, x[:0]).shape == (0, 6)


def test_invalid_arguments_are_named(options):
    x = SE3.Random(4, **options)
    data = x.data
    cases = [
        (lambda: lietorch_backends.inv(5, data), "group_id is 5"),
        (lambda: lietorch_backends.inv("SE3", data), "group_id is 'SE3'"),
        (lambda: lietorch_backends.inv(4, data), "X has the shape [4, 7], and must have [any, 8]"),
        (lambda: lietorch_backends.inv(3, data[0]), "X has 1 axes"),
        (lambda: lietorch_backends.inv(3, None), "X is a NoneType"),
        (lambda: lietorch_backends.inv(3, data.half()), "X is float16, and must be float32 or float64"),
        (lambda: lietorch_backends.inv(3, data[::2]), "X is not contiguous"),
        (lambda: lietorch_backends.mul(3, data[:1], data), "Y has the shape [4, 7], and must have [1, 7]"),
        (lambda: lietorch_backends.mul(3, data, data.float()), "Y is float32, and must be float64"),
        (lambda: lietorch_backends.logm_backward(3, data, data), "grad has the shape [4, 7]"),
        (lambda: SE3.exp(data), "a has the shape [4, 7]"),
        (lambda: SE3([0.0] * 7), "data is a list"),
        (lambda: SE3.InitFromVec(data[:, :6]), "data has the shape [4, 6]"),
        (lambda: x * data, "p has the shape [4, 7]"),
        (lambda: x * data[:3, :3], "p has the batch shape [3]"),
        (lambda: x * x[None], "other has the batch shape [1, 4]"),
        (lambda: x * Sim3(x), "other is of type Sim3, and must be SE3"),
        (lambda: lietorch.cat([x, Sim3(x)], 0), "group_list has the types ['SE3', 'Sim3']"),
    ]
    if data.is_cuda:
        cases.append((lambda: x * x.cpu(), "Y is on the CPU, and X is on cuda:0"))
    for call, message in cases:
        with pytest.raises(rayknit.InputError, match=re.escape(message)):
            call()
    with pytest.raises(NotImplementedError, match="Jinv has no gradient"):
        x.Jinv(x.log().requires_grad_()).sum().backward()


def test_only_the_second_distribution_has_the_other_projects_names():
    root = Path(__file__).parents[2]
    slam_project = (root / "python/slam/pyproject.toml").read_text()
    assert f'version = "{rayknit.__version__}"' in slam_project and f'"rayknit=={rayknit.__version__}"' in slam_project
    (packages,) = re.findall(r"wheel\.packages = \[(.*?)\]", (root / "pyproject.toml").read_text(), re.DOTALL)
    assert "python/rayknit" in packages and not re.search("slam|lietorch|scatter", packages)
