"""Each operator's lowering, against PyTorch's own result in f64."""

import copy

import pytest

import lastbit

torch = pytest.importorskip("torch")
F, nn = torch.nn.functional, torch.nn
pytestmark = pytest.mark.frameworks


def gradients(function):
    def reference(*arguments):
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in arguments]
        y = function(*leaves)
        dy = torch.arange(y.numel()).reshape(y.shape).remainder(7).to(y.dtype) - 2.5
        return torch.autograd.grad(y, [x for x in leaves if x.requires_grad], dy)

    return reference


def in_place(x, y):
    z = x.clone()
    z[:, 1::2] += y[:, 1::2]
    z[0] = 3
    z.t()[2].mul_(0.3)
    z[z > 1.5] = -1
    return z.addcmul_(x, y, value=0.5)


def put(x, rows):
    z = x.clone()
    z[torch.tensor([3, -1, 0]), 1:] = x[:3, 1:] * 2
    return z.index_put((rows,), x[0], accumulate=True)


# An argument is a shape of normal values, or (shape, n) for integers below n.
X, Y, IMAGE, VOLUME = (6, 10), (6, 10), (2, 4, 9, 8), (2, 2, 5, 6, 7)
FP8 = torch.float8_e4m3fn
UNARY = "abs neg exp expm1 exp2 erf erfc sin cos tan sinh cosh tanh sigmoid relu sign floor ceil"
UNARY += " trunc round frac square reciprocal"
ACTIVATIONS = "silu gelu mish elu selu celu softplus softsign logsigmoid leaky_relu hardtanh relu6"
ACTIVATIONS += " hardswish hardsigmoid tanhshrink softshrink glu normalize"
REFERENCES = {
    **{name: (getattr(torch, name), X) for name in UNARY.split()},
    **{name: (getattr(F, name), X) for name in ACTIVATIONS.split()},
    **{
        name: (lambda x, name=name: getattr(torch, name)(x.abs() + 0.1), X)
        for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt")
    },
    "powers": (
        lambda x, y: (x**3, x**-2, x.abs() ** 1.7, 2.5**x, x.abs() ** y, x ** y.round()),
        X,
        Y,
    ),
    "arithmetic": (
        lambda x, y: (torch.add(x, y, alpha=3), 1 - x, x / y, x % 0.7, x.fmod(0.7)),
        X,
        Y,
    ),
    "integers": (
        lambda i: (i // 3, -i // 3, i % 5, i >> 1 & 6, i << 2, ~i, (i * 37).char()),
        (X, 99),
    ),
    "bits": (lambda i, j: (i | j << 4, i ^ j, -i & j), (X, 99), (X, 16)),
    "lists": (
        lambda x, y: torch._foreach_addcmul(torch._foreach_mul([x, y], 0.3), [y, x], [x, x], 2),
        X,
        Y,
    ),
    "scaled_mm": (
        lambda x, scale: torch._scaled_mm(
            x.to(FP8), x.to(FP8).t(), scale.float(), scale.float().t(), out_dtype=torch.float32
        ),
        (16, 32),
        (16, 1),
    ),
    "lstm": (nn.LSTM(10, 4), X),
    "unsorted_top_k": (
        lambda x: x * 0 + torch.zeros_like(x).scatter(1, x.topk(3, sorted=False)[1], 1),
        X,
    ),
    "stable_sort": (lambda x: x.round().sort(stable=True), X),
    "scatter_reduce": (
        lambda x, i: x.scatter_reduce(1, i, x, "sum", include_self=False),
        X,
        ((4, 7), 10),
    ),
    "integer_powers": (lambda i: (2**i, i**i, (i - 3) ** 3), (X, 6)),
    "shift_by_tensor": (lambda i, n: i >> n, (X, 999), (X, 5)),
    "logic": (lambda x, y: ((x > 0) & (y <= 0.3), (x < y) | ~(x >= 1), (x > 0) ^ (y != 0)), X, Y),
    "choices": (lambda x, y: (x.where(y > 0, 0.1), x.clamp(-0.3, 0.4), x.clamp(y), x.max(y)), X, Y),
    "lerp": (
        lambda x, y: (x.lerp(y, 0.3), x.logaddexp(y), x.addcdiv(x, y), x.xlogy(y.abs())),
        X,
        Y,
    ),
    "views": (lambda x: (x.t()[1:8:3], x.flip(0, 1), x.unfold(1, 3, 2), x.diagonal(1) * 2), X),
    "joins": (lambda x, y: (torch.cat([x, y[:2]]), torch.stack([x, y], -1), x.roll(3, 1)), X, Y),
    "repeats": (lambda x: (x.repeat(2, 1, 3), x.repeat_interleave(2, 0), x.t().flatten()), X),
    "pads": (lambda x: (F.pad(x, (2, -1, 0, 3), value=0.5), F.pad(x, (2, 3), "reflect")), X),
    "triangles": (lambda x: (x.tril(1), x.triu(-2), x + torch.eye(6, 10), x.diag_embed()), X),
    "in_place": (in_place, X, Y),
    "sums": (lambda x: (x.sum(), x.sum((0, 2)), x.mean(1, True), x.cumsum(2), x.norm(3, 1)), IMAGE),
    "products": (lambda x: (x.prod(1), x.cumprod(0), x.prod()), X),
    "spreads": (lambda x: (x.var(), x.std(1, correction=0), *torch.var_mean(x, (0, 3))), IMAGE),
    "extremes": (lambda x: (*x.max(1), *x.min(0), x.amax((0, 2)), x.argmax(), x.min()), IMAGE),
    "ranks": (lambda x: (*x.topk(3), *x.topk(2, 0, False), *x.sort(0), x.argsort(1, True)), X),
    "any": (lambda x: ((x > 1).any(1), (x > -1).all(0), (x > 0).sum(1)), X),
    "softmaxes": (lambda x: (x.softmax(1), x.log_softmax(-1), x.logsumexp((0, 2))), IMAGE),
    "gather": (
        lambda x, i: (x.gather(1, i), x.index_select(1, i[0]), F.embedding(i, x)),
        X,
        ((4, 3), 6),
    ),
    "index": (
        lambda x, i: (x[:, i], x[:, i, :, i[0] - 4], x[..., i, i], x[i % 2]),
        IMAGE,
        ((5, 3), 4),
    ),
    "scatter": (lambda x, i: (x.scatter_add(1, i, x), x.scatter(1, i, 2.0)), X, ((4, 7), 10)),
    "index_add": (lambda x, i: x.index_add(0, i, x, alpha=2), X, ((6,), 6)),
    "put": (put, X, ((9,), 6)),
    "one_hot": (lambda x, i: x * F.one_hot(i, 10), X, ((6,), 10)),
    "cross_entropy": (
        lambda x, i: F.cross_entropy(x, i, x[0].abs(), ignore_index=2, label_smoothing=0.1),
        X,
        ((6,), 4),
    ),
    "losses": (
        lambda x, y: (
            F.mse_loss(x, y),
            F.smooth_l1_loss(x, y),
            F.kl_div(x, y.softmax(1), reduction="batchmean"),
            F.binary_cross_entropy_with_logits(x, y.sigmoid()),
            F.cosine_similarity(x, y),
        ),
        X,
        Y,
    ),
    "matmul": (lambda x, y: (x @ y.t(), x @ y[0], x[0] @ y[0], F.linear(x, y, y[:, 0])), X, Y),
    "bmm": (
        lambda x: (torch.einsum("bcij,bdij->bcd", x, x), x[0].baddbmm(x[1], x[0, :, 1:])),
        IMAGE,
    ),
    "attention": (
        lambda q, k: (
            F.scaled_dot_product_attention(q, k, k + 1, is_causal=True, enable_gqa=True) + 1
        ),
        IMAGE,
        (2, 2, 9, 8),
    ),
    "conv1d": (nn.Conv1d(4, 6, 3, 2, 2, 2, groups=2), (2, 4, 11)),
    "conv2d": (nn.Conv2d(4, 3, (3, 2), (1, 2), (0, 1)), IMAGE),
    "conv3d": (nn.Conv3d(2, 3, 2, padding="same"), VOLUME),
    "transposed": (
        nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 2), (1, 0), 2, dilation=(2, 1)),
        IMAGE,
    ),
    "max_pool": (nn.MaxPool2d(3, 2, 1, 2, return_indices=True, ceil_mode=True), IMAGE),
    "pools": (
        lambda x: (
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (2, 3), 2, 1, True, False),
            F.adaptive_avg_pool2d(x, (3, 5)),
            F.max_pool1d(x[0], 2),
            F.interpolate(x, scale_factor=2),
        ),
        IMAGE,
    ),
    "pools3d": (lambda x: (F.avg_pool3d(x, 2), F.max_pool3d(x, 3, 1, 1)), VOLUME),
    "batch_norm": (nn.BatchNorm2d(4), IMAGE),
    "frozen_batch_norm": (nn.BatchNorm2d(4).eval(), IMAGE),
    "norms": (nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.LayerNorm((9, 8))), IMAGE),
    "rms_norm": (nn.RMSNorm(10, 1e-3), X),
    "norm_backward": (gradients(lambda x, w: F.layer_norm(x, (10,), w, w)), X, (10,)),
    "group_norm_backward": (gradients(lambda x, w: F.group_norm(x, 2, w, w)), IMAGE, (4,)),
    "loss_backward": (gradients(F.cross_entropy), X, ((6,), 10)),
    "gate_backward": (gradients(lambda x, y: F.silu(x) * F.gelu(y).relu().softmax(0)), X, Y),
    "conv_backward": (
        gradients(lambda x, w, b: F.max_pool2d(F.conv2d(x, w, b, 2, 1, groups=2), 2)),
        IMAGE,
        (6, 2, 3, 3),
        (6,),
    ),
    "transposed_backward": (
        gradients(lambda x, w: F.conv_transpose1d(x, w, None, 2, 1)),
        (2, 3, 5),
        (3, 2, 4),
    ),
    "embedding_backward": (gradients(lambda table, i: F.embedding(i, table)), X, ((9,), 6)),
}


def argument(spec):
    return torch.randint(spec[1], spec[0]) if isinstance(spec[0], tuple) else torch.randn(spec)


@pytest.mark.parametrize("name", REFERENCES)
def test_the_f64_result_passes_and_a_wrong_one_does_not(name):
    torch.manual_seed(1)
    reference, *specs = REFERENCES[name]
    arguments = [argument(spec) for spec in specs]
    wide = copy.deepcopy(reference).double() if isinstance(reference, nn.Module) else reference
    result = wide(*(x.double() if x.is_floating_point() else x for x in arguments))
    right = [
        y.float() if y.is_floating_point() else y for y in torch.utils._pytree.tree_leaves(result)
    ]
    report = lastbit.judge(right, reference, *arguments)
    report.assert_passed()
    statistics = report.data["results"][0]
    assert statistics.get("excused", 0) <= statistics["elements"] / 10
    for i, y in enumerate(right):
        wrong = y * 1.001 if y.is_floating_point() else ~y
        assert not lastbit.judge([*right[:i], wrong, *right[i + 1 :]], reference, *arguments), i
