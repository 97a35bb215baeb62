"""Rows for `nn.functional`, in the form of the engine's op table. `F` is the module."""

import numpy as np

from tests.engine.op_table import _rows

_rng = np.random.default_rng(11)

FLOATS = {
    "wide": np.array([[-30, -7, -3.5, -2, -0.3], [0.4, 2.5, 4, 6.5, 30]]),
    "image": _rng.normal(size=(2, 4, 5, 7)),
    "signal": _rng.normal(size=(2, 4, 7)),
    "kernel": _rng.normal(size=(6, 4, 3, 2)) / 8,
    "grouped": _rng.normal(size=(4, 2, 3, 3)) / 8,
    "taps": _rng.normal(size=(3, 4, 3)) / 4,
    "four": _rng.normal(size=4),
    "gain": _rng.uniform(0.5, 1.5, size=4),
    "logits": _rng.normal(size=(4, 3)),
    "query": _rng.normal(size=(2, 3, 2, 4)),
    "keys": _rng.normal(size=(2, 3, 2, 4)),
}

OTHERS = {
    "classes": np.array([2, 0, 1, 2]),
    "holes": np.array([2, -100, 1, 0]),
    "visible": np.array([[True, False, True], [True, True, False], [False, False, True]]),
}

_LAST = "image.transpose([0, 2, 3, 1])"
_STATS = "a = P.zeros([4], image.dtype); b = P.ones([4], image.dtype)"

ACTIVATIONS = _rows("""
    F.relu(wide) ¦ F.relu(s) ¦ F.relu6(wide) ¦ F.leaky_relu(wide) ¦ F.leaky_relu(x, 0.3)
    F.prelu(image, four) ¦ F.prelu(x, v[:1]) ¦ F.elu(wide, 0.7) ¦ F.selu(wide) ¦ F.gelu(wide)
    F.gelu(image) ¦ F.gelu(s) ¦ F.gelu(wide, approximate=True) ¦ F.silu(wide) ¦ F.swish(x)
    F.mish(wide) ¦ F.softplus(wide) ¦ F.softplus(wide, 2, 3) ¦ F.log_sigmoid(wide) ¦ F.softsign(x)
    F.hardtanh(wide) ¦ F.hardtanh(wide, -3.0, 3.0) ¦ F.hardsigmoid(wide) ¦ F.hardswish(wide)
    F.sigmoid(x) ¦ F.tanh(x) ¦ F.glu(image, 1) ¦ F.softmax(x) ¦ F.softmax(cube, 1) ¦ F.softmax(s)
    F.softmax(x, 0, "float64") ¦ F.log_softmax(x) ¦ F.log_softmax(cube, axis=0)
    F.softmax(input=cube, dim=1) ¦ F.normalize(x, dim=0, eps=2.0)
""")

COMMON = _rows(f"""
    F.linear(x, m, v) ¦ F.linear(cube, x) ¦ F.linear(v, tall) ¦ F.embedding(pairs, m)
    F.embedding(pairs, m, padding_idx=1) ¦ F.embedding(pairs, m, -1) ¦ F.one_hot(picks, 4)
    F.label_smooth(unit) ¦ F.label_smooth(unit, v.detach(), 0.3) ¦ F.sequence_mask(order)
    F.sequence_mask(picks, 4, "bool") ¦ F.dropout(x, 0.3, training=False) ¦ F.dropout(x, 0.0)
    F.dropout(x, 0.3, training=False, mode="downscale_in_infer") ¦ F.dropout2d(image, 0.5, False)
    F.pad(x, [1, 0, 0, 2], value=3.0) ¦ F.pad(x, [1, 0, 0, 2], pad_from_left_axis=False)
    F.pad(image, [1, 2, 0, 3]) ¦ F.pad(image, [1, 2]) ¦ F.pad(image, [1, 2, 0, 3], "reflect")
    F.pad(signal, [2, 1], "replicate") ¦ F.pad(image, [2, 1, 1, 0], "circular")
    F.pad(image, [1, 2, 0, 1], data_format="NHWC") ¦ F.interpolate(image, scale_factor=2)
    F.interpolate(image, [3, 9]) ¦ F.interpolate(image, [8, 4], mode="bilinear")
    F.interpolate(image, [8, 4], mode="bilinear", align_corners=True)
    F.interpolate(image, scale_factor=1.5, mode="bilinear", align_mode=1)
    F.interpolate({_LAST}, scale_factor=[2, 1], mode="bilinear", data_format="NHWC")
    F.interpolate(signal, [10], mode="linear")
""")

WINDOWS = _rows(f"""
    F.conv2d(image, kernel) ¦ F.conv2d(image, kernel, None, [2, 1], [1, 2], [1, 2])
    F.conv2d(image, grouped, four, 2, 1, groups=2) ¦ F.conv2d(image, grouped[:, :1], groups=4)
    F.conv2d(image, kernel, stride=2, padding="same") ¦ F.conv2d(image, kernel, padding="VALID")
    F.conv2d(image, kernel, padding=[1, 0, 0, 2])
    F.conv2d(image, kernel, padding=[[0, 0], [0, 0], [1, 0], [0, 2]])
    F.conv2d({_LAST}, grouped, four, groups=2, data_format="NHWC")
    F.conv1d(signal, taps, v, 2, 1) ¦ F.conv1d(signal, taps, padding=[2, 0], dilation=2)
    F.conv2d_transpose(image, grouped) ¦ F.conv2d_transpose(image, grouped, four, 2, 1, 1, groups=2)
    F.conv2d_transpose(image, grouped, stride=[1, 2], padding=[2, 0], dilation=2)
    F.max_pool2d(image, 2) ¦ F.max_pool2d(image, 3, 2, 1) ¦ F.max_pool2d(image, 2, ceil_mode=True)
    F.max_pool2d(image, [3, 2], 2, "SAME") ¦ F.max_pool2d(image, 3, 2, 1, return_mask=True)
    F.max_pool2d({_LAST}, 2, data_format="NHWC") ¦ F.max_pool1d(signal, 3, 2, 1)
    F.avg_pool2d(image, 2) ¦ F.avg_pool2d(image, 3, 2, 1) ¦ F.avg_pool2d(image, 2, ceil_mode=True)
    F.avg_pool2d(image, 3, 2, 1, exclusive=False) ¦ F.avg_pool2d(image, 4, 2, 1, True, False)
    F.avg_pool2d(image, 2, divisor_override=3) ¦ F.avg_pool1d(signal, 3, 2, 1)
    F.adaptive_avg_pool2d(image, 1) ¦ F.adaptive_avg_pool2d(image, [2, None])
    F.adaptive_avg_pool2d(image, [3, 4]) ¦ F.adaptive_avg_pool1d(signal, 3)
    F.adaptive_max_pool2d(image, [1, 3])
""")

NORMS = _rows(f"""
    F.layer_norm(x, 3) ¦ F.layer_norm(x, [3], v, w, 0.001)
    F.layer_norm(cube, [3, 2], x.flatten(), y.flatten())
    {_STATS}; F.batch_norm(image, a, b, gain, four, True), a, b
    {_STATS}; F.batch_norm(image, a + 0.3, b * 2, gain, four)
    {_STATS}; F.batch_norm(image, a, b, gain, four, True, use_global_stats=True), a, b
    {_STATS}; F.batch_norm({_LAST}, a, b, gain, four, True, 0.5, 0.1, "NHWC"), a, b
    F.group_norm(image, 2, 1e-5, gain, four) ¦ F.group_norm({_LAST}, 2, 0.1, gain, four, "NHWC")
    F.normalize(x) ¦ F.normalize(cube, 1, -1) ¦ F.cosine_similarity(x, y)
    F.scaled_dot_product_attention(query, keys, keys * 0.5)
    F.scaled_dot_product_attention(query, keys, keys, is_causal=True)
    F.scaled_dot_product_attention(query, keys, keys, m[None, None], scale=0.3)
    F.scaled_dot_product_attention(query, keys, keys, visible[None, None])
    F.scaled_dot_product_attention(query, keys[:, :, :1], keys[:, :, 1:])
    F.scaled_dot_product_attention(query[0], keys[0], keys[1])
""")

LOSSES = _rows("""
    F.cross_entropy(logits, classes) ¦ F.cross_entropy(logits, classes[:, None], reduction="none")
    F.cross_entropy(logits, holes) ¦ F.cross_entropy(logits, classes, ignore_index=2)
    F.cross_entropy(logits, holes, reduction="none")
    F.cross_entropy(logits, holes, v.detach() ** 2)
    F.cross_entropy(logits, classes, v.detach() ** 2, 1, "sum")
    F.cross_entropy(cube, picks, axis=1, reduction="none")
    F.cross_entropy(cube, mask.astype("int64"))
    F.cross_entropy(x, F.softmax(unit.detach()), soft_label=True, reduction="none")
    F.cross_entropy(x, F.softmax(unit.detach()), v.detach() ** 2, soft_label=True)
    F.cross_entropy(logits, classes, label_smoothing=0.2)
    F.cross_entropy(unit, order, use_softmax=False) ¦ F.cross_entropy(logits, target=classes)
    F.nll_loss(logits, holes) ¦ F.nll_loss(logits, classes, v.detach() ** 2)
    F.nll_loss(cube, picks, reduction="none") ¦ F.mse_loss(x, y) ¦ F.mse_loss(x, y, "none")
    F.square_error_cost(x, y) ¦ F.l1_loss(x, y, "sum") ¦ F.smooth_l1_loss(x, y)
    F.smooth_l1_loss(x, y, "none", 0.5, False) ¦ F.margin_ranking_loss(v, w, w.detach().sign(), 0.5)
    F.binary_cross_entropy(unit, mask.astype(unit.dtype), v.detach())
    F.binary_cross_entropy_with_logits(wide, (wide.flip(1) > 1).astype(wide.dtype))
    F.binary_cross_entropy_with_logits(x, unit.detach(), v.detach(), "sum", w.detach() ** 2)
    F.kl_div(x, unit.detach() * mask.astype(x.dtype)) ¦ F.kl_div(x, y.detach(), "batchmean", True)
""")

ROWS = [*ACTIVATIONS, *COMMON, *WINDOWS, *NORMS, *LOSSES]

WITHOUT_A_CPU_KERNEL_IN_PADDLE = ["F.rms_norm(x, [3], v)", "F.rms_norm(cube, [3, 2], eps=0.1)"]
