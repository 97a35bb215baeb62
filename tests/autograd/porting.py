"""Rewrites a cell from Paddle's spelling to PyTorch's, line for line."""

import re

_RULES = [
    (r", weight_attr=paddle.nn.initializer.Constant\((.*?)\)\)", r").apply(constant(\1))"),
    (r"\w+\.create_parameter\((\[.*?\]).*Constant\((.*?)\)\)", r"nn.Parameter(torch.full(\1, \2))"),
    (r"self\.create_parameter\((\[.*?\])\)", r"nn.Parameter(torch.rand(\1))"),
    (r"self\.create_parameter\((\[.*?\]), is_bias=True\)", r"nn.Parameter(torch.zeros(\1))"),
    (r"SGD\(([\d.]+), (?!parameters=)(.*?\(\))\)", r"SGD(\2, lr=\1)"),
    (r"Momentum\(([\d.]+), parameters=(.*?\))\)", r"SGD(\2, lr=\1)"),
    (r"Adam\(parameters=", "Adam("),
    (r"(\w+\.parameters\(\))(?= \+ )|(?<= \+ )(\w+\.parameters\(\))", r"list(\1\2)"),
    (r"paddle\.io\.TensorDataset\(\[(.*)\]\), batch", r"paddle.io.TensorDataset(\1), batch"),
    (r"paddle\.io\.", "paddle.utils.data."),
    (r"clear_gradients\(", "zero_grad("),
    (r"\.take_along_axis\(", ".take_along_dim("),
    (r"\.transpose\(\[", ".permute(["),
    (r"SGD\((?:learning_rate=)?([\d.]+), parameters=(.*)\)", r"SGD(\2, lr=\1)"),
    (r"AdamW\(parameters=(.*?\)).*", r"AdamW(\1)"),
    (
        r"GradScaler\((?:init_loss_scaling=([^,]*).*)?\)",
        lambda m: f"GradScaler('cpu', {m[1] or 8})",
    ),
    (r"paddle\.amp\.auto_cast\(\)", "torch.autocast('cpu', torch.float16)"),
    (r"(\w+)\.stop_gradient = False", r"\1.requires_grad_()"),
    (r"parameter\.stop_gradient = True", "parameter.requires_grad_(False)"),
    (r"(\w+)\.stop_gradient = True", r"\1.detach_()"),
    (r"stop_gradient=False", "requires_grad=True"),
    (r"(\w+)\.set_value\((\w+)\)", r"\1.copy_(\2.data)"),
    (r"(\w+)\.set_value\((.*)\)", r"\1.data.copy_(torch.as_tensor(\2))"),
    (r"\.numpy\(\)", ".detach().numpy()"),
    (r'"(float\d\d|bool)"\)', r"torch.\1)"),
    (r'dtype="(float\d\d)"', r"dtype=torch.\1"),
    (r"(np\.ones\(.*)torch\.float32", r'\1"float32"'),
    (r"(np\.random.*)astype\(torch\.float32", r'\1astype ("float32"'),
    (r"\.max\(axis=", ".amax(axis="),
    (r"\.astype\(", ".to("),
    (r"\.scale_\(", ".mul_("),
    (r"(F|functional)\.(\w*softmax)\(((?:(?!axis=).)*)\)(  #.*)?$", r"\1.\2(\3, axis=-1)\4"),
    (r"((?:softmax|norm)\(.*)axis=", r"\1dim="),
    (r"labels, soft_label=True", "labels.float()"),
    (r"x, transpose_y=True", "x.T"),
    (r"ctx\.saved_tensor\(\)", "ctx.saved_tensors"),
    (r"paddle\.grad\(", "torch.autograd.grad("),
    (r"clear_grad\(", "zero_grad("),
    (r"\.optimizer\.", ".optim."),
    (r"\bPyLayer\b", "Function"),
    (r"\bLayer(List)?\b", r"Module\1"),
    (r"BatchNorm1D", "BatchNorm1d"),
    (r"(TransformerEncoderLayer\(.*?)\)", r"\1, batch_first=True)"),
    (r"\bto_tensor\b", "tensor"),
    (r"\bpaddle\b", "torch"),
]


def to_torch(source):
    for pattern, replacement in _RULES:
        source = re.sub(pattern, replacement, source, flags=re.MULTILINE)
    return source


def constant(value):
    """For `Module.apply`: what Paddle's constant initializer and default bias give."""

    def fill(layer):
        layer.weight.data.fill_(value)
        layer.bias.data.zero_()

    return fill
