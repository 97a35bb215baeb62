"""One row per use of a tensor function: Python that runs on the engine and on real Paddle alike.

A row is an expression, or statements and then an expression. `P` is the module.
"""

import numpy as np

_rng = np.random.default_rng(7)

FLOATS = {
    "x": _rng.normal(size=(2, 3)),
    "y": _rng.normal(size=(2, 3)),
    "v": _rng.normal(size=3),
    "w": _rng.normal(size=3),
    "s": np.array(0.7),
    "m": _rng.normal(size=(3, 3)),
    "tall": _rng.normal(size=(3, 2)),
    "column": _rng.normal(size=(2, 1)),
    "cube": _rng.normal(size=(2, 3, 2)),
    "positive": _rng.uniform(0.5, 2, size=(2, 3)),
    "unit": _rng.uniform(0.1, 0.9, size=(2, 3)),
}
"""Differentiated. Each test chooses their dtype."""

OTHERS = {
    "i": np.array([[7, -7, 2], [0, 5, -3]]),
    "j": np.array([[2, 2, -3], [4, 1, 5]]),
    "small": np.array([3, 1, 2], np.int32),
    "rows": np.array([1, 0, 1]),
    "order": np.array([2, 0]),
    "picks": np.array([[2, 0], [1, 2]]),
    "pairs": np.array([[0, 1], [1, 2], [0, 1]]),
    "mask": np.array([[True, False, True], [False, False, True]]),
    "flags": np.array([True, False, True]),
    "odd": np.array([np.nan, np.inf, -np.inf, 0, 1.5], np.float32),
    "gaps": np.array([[1, np.nan, 3], [np.nan, 2, 5]], np.float32),
    "halves": np.array([-1.5, -0.5, 0.5, 1.5, 2.5], np.float32),
    "none": np.zeros((0, 3), np.float32),
}


def _rows(text):
    return [row.strip() for line in text.splitlines() for row in line.split(" ¦ ") if row.strip()]


ELEMENTWISE = _rows("""
    P.exp(x) ¦ P.expm1(x) ¦ P.log(positive) ¦ P.log2(positive) ¦ P.log10(positive)
    P.log1p(positive) ¦ P.sqrt(positive) ¦ P.rsqrt(positive) ¦ P.reciprocal(positive)
    P.sin(x) ¦ P.cos(x) ¦ P.tan(unit) ¦ P.asin(unit) ¦ P.acos(unit) ¦ P.atan(x) ¦ P.atan2(x, y)
    P.sinh(x) ¦ P.cosh(x) ¦ P.tanh(x) ¦ P.asinh(x) ¦ P.acosh(positive + 1) ¦ P.atanh(unit)
    x.sigmoid() ¦ P.erf(x) ¦ P.erf(odd) ¦ P.abs(x) ¦ abs(i) ¦ P.sign(x) ¦ P.neg(x) ¦ P.square(x)
    P.floor(x) ¦ P.ceil(x) ¦ P.trunc(x) ¦ P.round(x) ¦ P.round(halves) ¦ P.floor(i) ¦ P.frac(x)
    P.round(x, 2) ¦ P.floor_mod(i, j)
    P.logit(unit) ¦ P.logaddexp(x, y) ¦ P.lerp(x, y, 0.3) ¦ P.lerp(x, y, unit) ¦ P.sqrt(small)
    P.add(x, v) ¦ P.subtract(column, v) ¦ P.multiply(x, s) ¦ P.divide(x, positive)
    P.pow(positive, y) ¦ P.pow(x, 3) ¦ P.maximum(x, v) ¦ P.minimum(x, column) ¦ P.add_n([x, y, x])
    P.remainder(x, positive) ¦ P.mod(i, j) ¦ P.floor_divide(i, j) ¦ P.scale(x, 2.0, 1.0)
    P.scale(x, 2.0, 1.0, bias_after_scale=False) ¦ P.scale(i, 2.0, 1.0)
    P.clip(x, -0.5, 0.5) ¦ P.clip(x, min=0.1) ¦ P.clip(i, max=3) ¦ P.clip(i, 0.5, 2.5)
    x + y ¦ x - v ¦ x * x ¦ x / positive ¦ positive ** x ¦ -x ¦ -i ¦ +x ¦ s * s ¦ none * 2
    x + 2 ¦ 2 + x ¦ x - 2 ¦ 2 - x ¦ x * 2.5 ¦ 2.5 * x ¦ x / 3 ¦ 3 / positive ¦ x ** 2 ¦ 2 ** x
    positive ** -0.5 ¦ x ** 0 ¦ x % 2 ¦ 5 % j ¦ 7 // j ¦ i // 2 ¦ i % 3 ¦ i ** 2 ¦ i / j ¦ i / 2
    i + 1 ¦ small * 2 ¦ i * 2.5 ¦ 1 - small ¦ mask + 1 ¦ mask * 2.0 ¦ x + i.sum() ¦ halves.sum() + i
    x.astype("float32") + y.astype("float64") ¦ halves * P.to_tensor(2.0, "float64")
    x < y ¦ x <= x ¦ x > 0 ¦ i >= 0.5 ¦ i == j ¦ i != 2 ¦ odd == odd ¦ P.equal_all(x, y)
    P.equal(i, j) ¦ P.not_equal(i, j) ¦ P.less_than(x, v) ¦ P.less_equal(i, j)
    P.greater_than(x, y) ¦ P.greater_equal(i, j) ¦ P.isnan(odd) ¦ P.isinf(odd) ¦ P.isfinite(odd)
    mask & flags ¦ mask | flags ¦ mask ^ flags ¦ ~mask ¦ ~i ¦ 6 & i ¦ 6 | i ¦ 6 ^ i
    P.bitwise_and(i, j) ¦ P.bitwise_or(i, j) ¦ P.bitwise_xor(i, j) ¦ P.bitwise_not(i)
    P.logical_and(i, j) ¦ P.logical_or(mask, flags) ¦ P.logical_xor(mask, flags) ¦ P.logical_not(i)
    P.isclose(odd, odd) ¦ P.isclose(odd, odd, equal_nan=True) ¦ P.allclose(x, x + 1e-9)
    P.where(mask, x, y) ¦ P.where(flags, x, 0.0) ¦ P.where(mask, 1, 0) ¦ P.where(mask, 1.5, v)
    x.masked_fill(mask, 2.0) ¦ P.nan_to_num(odd) ¦ P.nan_to_num(odd, 1.0, 2.0, 3.0)
""")

REDUCTIONS = _rows("""
    s.cumsum(0) ¦ s.argsort() ¦ s.sort() ¦ s.topk(1) ¦ s.max() ¦ small.std()
    x.sum() ¦ cube.sum([0, -1]) ¦ x.sum(1, keepdim=True) ¦ s.sum() ¦ mask.sum() ¦ small.sum()
    i.sum(0, "float32") ¦ none.sum(0) ¦ x.mean() ¦ cube.mean((1, 2), True) ¦ x.prod(1) ¦ x.prod()
    small.prod() ¦ x.max() ¦ x.max(1) ¦ cube.min([0, 1], True) ¦ x.amax(0) ¦ x.amin(1) ¦ i.max(0)
    x.logsumexp(1) ¦ cube.logsumexp() ¦ x.var() ¦ x.var(1, False) ¦ x.std(1)
    x.std(0, keepdim=True) ¦ mask.any(1) ¦ mask.all(0) ¦ mask.any() ¦ i.count_nonzero(1)
    gaps.nansum(1) ¦ gaps.nanmean(0) ¦ x.argmax() ¦ x.argmax(1) ¦ x.argmin(0, True)
    x.argmin(dtype="int32") ¦ x.argmax(keepdim=True) ¦ x.cumsum(1) ¦ x.cumsum() ¦ small.cumsum()
    x.cumprod(1) ¦ x.median(1) ¦ x.median() ¦ x.norm() ¦ x.norm(1, 1) ¦ x.norm(3, 0, True)
    x.norm(float("inf"), 1) ¦ P.linalg.norm(x, "fro") ¦ P.linalg.norm(x, 1, [0, 1])
    P.linalg.norm(x, float("inf"), [0, 1]) ¦ P.dist(x, y) ¦ P.linalg.vector_norm(cube, 2, [0, 2])
    P.cdist(x, m)
""")

PRODUCTS = _rows("""
    x @ tall ¦ P.matmul(x, y, transpose_y=True) ¦ P.matmul(x, y, transpose_x=True)
    P.matmul(tall, x, True, True) ¦ v @ w ¦ x @ v ¦ v @ tall ¦ cube @ x ¦ x @ cube ¦ v @ cube
    P.matmul(cube, tall, transpose_x=True) ¦ P.matmul(cube, tall, transpose_y=True)
    P.matmul(cube, cube, transpose_y=True) ¦ P.mm(x, m) ¦ P.bmm(cube, cube.mT) ¦ P.mv(x, v)
    P.cross(x, y) ¦ P.cross(m, m.T, 1)
    P.addmm(y, x, m, 0.5, 2.0) ¦ P.dot(v, w) ¦ P.dot(x, y) ¦ P.outer(v, w)
    P.einsum("ij,jk->ik", x, tall) ¦ P.einsum("ij,kj", x, y) ¦ P.einsum("ij->", x)
    P.einsum("bik,bjk->bij", cube, cube) ¦ P.einsum("...i,...i->...", x, y) ¦ P.einsum("ii->i", m)
    P.einsum("i,j->ji", v, w) ¦ P.einsum("ab,bc,cd->ad", x, m, tall)
    P.einsum("bij,i->jb", cube, v) ¦ P.tril(m) ¦ P.triu(x, 1) ¦ P.tril(cube, -1) ¦ P.diag(m, 1)
    P.diag(v, -1) ¦ P.trace(m) ¦ P.diagonal(cube, 0, 0, 2) ¦ P.diagonal(x, 1) ¦ P.diag_embed(x, 1)
""")

SHAPES = _rows("""
    x.reshape([3, 2]) ¦ cube.reshape([0, -1]) ¦ x.reshape(6, 1) ¦ x.T.reshape([-1]) ¦ x.view([6])
    cube.flatten() ¦ cube.flatten(1) ¦ s.flatten() ¦ cube.unflatten(1, [1, 3]) ¦ x.contiguous()
    column.squeeze() ¦ column.squeeze(0) ¦ x.unsqueeze(-1) ¦ x.unsqueeze([0, 3]) ¦ x.t() ¦ cube.T
    cube.transpose([1, 2, 0]) ¦ cube.transpose(0, 1) ¦ P.moveaxis(cube, 0, -1) ¦ x.clone()
    column.expand([4, -1, 3]) ¦ v.expand_as(x) ¦ P.broadcast_to(v, [2, 3]) ¦ P.meshgrid(v, w)
    P.broadcast_tensors([v, column]) ¦ x.tile([2]) ¦ v.tile([2, 2]) ¦ x.flip(1) ¦ x.flip([0, 1])
    x.roll(1, 1) ¦ x.roll(-2) ¦ x.roll([1, 4], [0, 1]) ¦ P.slice(cube, [1], [1], [9])
    P.strided_slice(cube, [1], [0], [3], [2]) ¦ P.concat([x, y, x]) ¦ P.concat([x, column], -1)
    P.stack([x, y], -1) ¦ P.stack([s, s]) ¦ x.split(3, 1) ¦ x.split([1, -1], 1) ¦ x.chunk(2)
    cube.permute(2, 0, 1) ¦ P.diff(x) ¦ P.diff(m, 2, 0)
    x.unbind(1) ¦ P.unstack(x) ¦ list(x) ¦ P.shape(x) ¦ x.numel() ¦ P.assign(x) ¦ x.detach()
    P.cast(x, "float64") ¦ halves.astype("int32") ¦ i.astype("bool") ¦ i.type_as(halves)
    P.assign(j, i) ¦ i.to("float32") ¦ x.cpu()
""")

INDEXING = _rows("""
    x[0] ¦ x[-1, 1] ¦ x[:, 1:] ¦ x[..., ::2] ¦ x[:, ::-1] ¦ x[None, :, None] ¦ x[1:1] ¦ x[rows]
    x[:, order] ¦ x[[0, 1], [2, 0]] ¦ x[mask] ¦ x[:, flags] ¦ m[picks] ¦ cube[rows, :, rows]
    cube[1, order] ¦ cube[..., rows] ¦ cube[mask] ¦ x[order[1]] ¦ v[: order[0]] ¦ x[rows, 1:]
    P.gather(x, rows) ¦ P.gather(x, order, 1) ¦ P.index_select(x, order, 1) ¦ P.gather_nd(x, pairs)
    P.gather_nd(cube, pairs) ¦ P.take_along_axis(x, picks, 1) ¦ P.index_sample(x, picks)
    P.take_along_axis(m, picks, 0, False) ¦ P.put_along_axis(x, picks, y[:, :2], 1)
    P.put_along_axis(x, picks, column, 1, "add") ¦ P.scatter(m, order, x)
    P.scatter(x, rows, m, False) ¦ P.scatter_nd_add(x, pairs, v) ¦ P.scatter_nd(pairs, v, [2, 3])
    P.index_add(x, rows, 0, m) ¦ P.index_put(x, (rows, rows), v, True) ¦ P.masked_select(x, mask)
    P.nonzero(i) ¦ P.nonzero(mask, as_tuple=True) ¦ P.where(mask) ¦ x.repeat_interleave(2, 1)
    v.repeat_interleave(small) ¦ x.sort() ¦ x.sort(0, True) ¦ x.argsort() ¦ j.argsort(1, True, True)
    x.topk(2) ¦ x.topk(1, 0, False) ¦ P.searchsorted(halves, halves, right=True)
    P.bucketize(gaps[0, :1], halves) ¦ P.unique(j) ¦ P.unique(j, True, True, True)
    P.bincount(rows) ¦ P.bincount(small, minlength=6)
""")

CREATION = _rows("""
    P.to_tensor(1.5) ¦ P.to_tensor([1, 2]) ¦ P.to_tensor([[1, 2.5]]) ¦ P.to_tensor([True])
    P.to_tensor(3, "float64") ¦ P.to_tensor(i) ¦ P.full([2], 1) ¦ P.full([2], True)
    P.zeros([2, 0]) ¦ P.ones([], "int32") ¦ P.zeros(small) ¦ P.full_like(i, 3) ¦ P.zeros_like(i)
    P.ones_like(i, "bool") ¦ P.empty([2, 0]) ¦ P.empty_like(none) ¦ i.new_full([2], 4)
    i.new_zeros([2]) ¦ halves.new_ones([2]) ¦ P.arange(4) ¦ P.arange(5, 0, -2) ¦ P.arange(0, 1, 0.3)
    P.arange(3, dtype="float32") ¦ P.linspace(0, 1, 5) ¦ P.linspace(2, 3, 1) ¦ P.eye(2)
    P.eye(2, 3, "int64")
""")

SPELLINGS = _rows("""
    P.sum(input=x, dim=1, keepdim=True) ¦ x.mean(dim=0) ¦ x.argmax(dim=1) ¦ x.unsqueeze(dim=0)
    P.exp(input=x) ¦ P.matmul(input=x, other=tall) ¦ x.add(other=y) ¦ x.pow(exponent=2)
    cube.flatten(start_dim=0, end_dim=1) ¦ x.roll(1, dims=1) ¦ P.norm(x, ord=1, dim=1)
    P.stack(tensors=[x, y], dim=1) ¦ P.take_along_axis(input=x, indices=picks, dim=1)
    P.linalg.vector_norm(x, dim=1) ¦ P.zeros(size=[2]) ¦ P.linspace(0, end=1, steps=3)
    P.ones(2, 3) ¦ P.zeros(2, 1, 3, dtype="int32")
    P.cat([x, y], dim=1) ¦ P.clamp(x, 0.0) ¦ x.clamp(max=0.5) ¦ v.repeat(2, 2) ¦ x.view_as(tall)
    i.float() ¦ i.double() ¦ halves.half() ¦ halves.long() ¦ halves.int() ¦ i.bool()
    P.to_tensor([halves.requires_grad, halves.requires_grad_().requires_grad])
    P.metric.accuracy(m.detach(), rows[:, None]) ¦ P.metric.accuracy(m.detach(), rows[:, None], 2)
""")

WRITES = [
    f"z = {start} * 1; z{write}; z * z"
    for start, writes in {
        "x": """
            [0] = v ¦ [:, 1] = 0.0 ¦ [:, ::2] = column ¦ [mask] = 2.0 ¦ [[0, 1], [2, 0]] = v[:2]
            [:, order] = y[:, :2] ¦ [0] += v ¦ .add_(v) ¦ .subtract_(y) ¦ .multiply_(y)
            .divide_(positive) ¦ .scale_(2.0, 1.0) ¦ .clip_(-0.5, 0.5) ¦ .abs_() ¦ .neg_() ¦ .exp_()
            .sin_() ¦ .cos_() ¦ .tanh_() ¦ .sigmoid_() ¦ .square_() ¦ .pow_(2) ¦ .floor_()
            .ceil_() ¦ .round_() ¦ .lerp_(y, 0.3) ¦ .remainder_(positive) ¦ .masked_fill_(mask, 1.0)
            .tril_() ¦ .triu_() ¦ .index_add_(rows, 0, m) ¦ .index_put_((rows, rows), v, True)
            .put_along_axis_(picks, y[:, 1:], 1) ¦ .reshape_([3, 2]) ¦ .flatten_() ¦ .unsqueeze_(0)
            .fill_(2.0) ¦ .zero_() ¦ .detach_()
        """,
        "positive": ".sqrt_() ¦ .rsqrt_() ¦ .log_() ¦ .reciprocal_()",
        "column": ".squeeze_()",
        "m": ".scatter_(order, x)",
        "i": "[0] = 1 ¦ [mask] = 0 ¦ .copy_(j) ¦ .set_value(j)",
    }.items()
    for write in _rows(writes)
]

ROWS = ELEMENTWISE + REDUCTIONS + PRODUCTS + SHAPES + INDEXING + CREATION + SPELLINGS + WRITES
