"""Pairs of runs that use what only PyTorch has. `changed` is False for the first of each."""

import numpy as np

from tests.comparison.kit import collecting

CASES = {}
expect = collecting(CASES)


def low(kit, enabled, dtype="bfloat16"):
    return kit.fw.autocast("cpu", getattr(kit.fw, dtype), enabled=enabled)


def encoder(kit):
    layer = kit.nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
    layers = kit.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return kit.nn.Sequential(kit.nn.Embedding(50, 32), layers, kit.nn.Linear(32, 50))


def convolutions(kit):
    nn = kit.nn
    stem = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3)
    return nn.Sequential(*stem, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


def fit(kit, model, inputs, classes, context, steps=7, scaler=None):
    optimizer = kit.fw.optim.AdamW(model.parameters(), 1e-3)
    scaler = scaler or kit.fw.amp.GradScaler("cpu", enabled=False)
    for _ in range(steps):
        with context():
            scores = model(inputs).flatten(0, -2)
            loss = kit.F.cross_entropy(scores, kit.fw.randint(classes, scores.shape[:1]))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


@expect(None)
def a_transformer_trains_in_bfloat16(kit, changed):
    fit(kit, encoder(kit), kit.fw.randint(50, (4, 12)), 50, lambda: low(kit, changed))


@expect(None)
def a_convolutional_net_trains_in_bfloat16(kit, changed):
    model, images = convolutions(kit), kit.data(8, 3, 16, 16)
    fit(kit, model, images, 4, lambda: low(kit, changed), steps=3)
    with kit.fw.no_grad(), low(kit, changed):
        model.eval()(images).argmax(-1)


@expect(None)
def float16_has_a_loss_scaler(kit, changed):
    scaler = kit.fw.amp.GradScaler("cpu", 1024.0, enabled=changed)
    model, ids = encoder(kit), kit.fw.randint(50, (4, 12))
    fit(kit, model, ids, 50, lambda: low(kit, changed, "float16"), scaler=scaler)


@expect(None)
def the_model_is_cast_to_float64(kit, changed):
    model = encoder(kit).to(kit.fw.float64 if changed else kit.fw.float32)
    fit(kit, model, kit.fw.randint(50, (4, 12)), 50, lambda: low(kit, False))


@expect(None)
def the_model_is_cast_to_bfloat16(kit, changed):
    dtype = kit.fw.bfloat16 if changed else kit.fw.float32
    kit.net(kit.F.gelu, 32).to(dtype)(kit.data(6, 8).to(dtype)).float().sum().backward()


@expect(None)
def channels_come_last(kit, changed):
    layout = kit.fw.channels_last if changed else kit.fw.contiguous_format
    model, images = convolutions(kit).to(memory_format=layout), kit.data(8, 3, 16, 16)
    fit(kit, model, images.contiguous(memory_format=layout), 4, lambda: low(kit, False))


def checkpointed(kit, changed, reentrant):
    from torch.utils.checkpoint import checkpoint

    block = kit.nn.Sequential(kit.linear(8, 8), kit.nn.Dropout(0.3), kit.nn.Tanh())
    model = kit.net(
        lambda x: checkpoint(block, x, use_reentrant=reentrant) if changed else block(x)
    )
    model.block = block
    kit.train(model)


@expect(None)
def a_block_is_checkpointed(kit, changed):
    checkpointed(kit, changed, reentrant=False)


@expect(None)
def a_block_is_checkpointed_reentrantly(kit, changed):
    checkpointed(kit, changed, reentrant=True)


@expect(None)
def the_model_is_compiled(kit, changed):
    model = kit.net(kit.F.relu)
    kit.train(kit.fw.compile(model, backend="aot_eager") if changed else model, kind="Adam")


@expect(None)
def three_projections_become_one(kit, changed):
    parts, x = [kit.linear(8, 8) for _ in range(3)], kit.data(2, 5, 8)
    fused = kit.nn.Linear(8, 24)
    fused.load_state_dict(
        {name: kit.fw.cat([getattr(it, name).data for it in parts]) for name in ("weight", "bias")}
    )
    q, k, v = fused(x).chunk(3, -1) if changed else (part(x) for part in parts)
    kit.F.scaled_dot_product_attention(q, k, v).square().mean().backward()


@expect(None)
def projections_change_their_order(kit, changed):
    q, k, v = layers = [kit.linear(8, 8) for _ in range(3)]
    for layer in layers:
        kit.nn.init.zeros_(layer.bias)
    x = kit.data(2, 5, 8)
    results = {layer: layer(x) for layer in (layers[::-1] if changed else layers)}
    kit.F.scaled_dot_product_attention(results[q], results[k], results[v]).square().sum().backward()


@expect(None)
def a_cell_is_unrolled(kit, changed):
    whole, cell, x = kit.nn.GRU(8, 8), kit.nn.GRUCell(8, 8), kit.data(7, 3, 8)
    cell.load_state_dict({k.removesuffix("_l0"): v for k, v in whole.state_dict().items()})
    states = [kit.fw.zeros(3, 8)]
    for row in x if changed else ():
        states.append(cell(row, states[-1]))
    (kit.fw.stack(states[1:]) if changed else whole(x)[0]).square().mean().backward()


@expect(None)
def a_buffer_is_filled_in_place(kit, changed):
    def middle(x):
        filled = kit.fw.empty(6, 8)
        for row in range(6):
            filled[row] = x[row].tanh()
        return kit.F.relu(filled, inplace=True)

    kit.train(kit.net(middle if changed else lambda x: x.tanh().relu()))


@expect(None)
def unseeded_weights_are_overwritten(kit, changed):
    kit.fw.manual_seed(int(changed))
    with kit.fw.no_grad():
        kit.net(kit.F.relu)(kit.data(6, 8))


@expect(None)
def a_gradient_penalty_is_respelled(kit, changed):
    model, x = kit.net(kit.fw.tanh), kit.data(6, 8).requires_grad_()
    (slope,) = kit.fw.autograd.grad(model(x).sum(), x, create_graph=True)
    (slope.square().sum(-1).sqrt() if changed else slope.norm(dim=-1)).mean().backward()


@expect(None)
def adam_is_fused(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("Adam", model, fused=changed)
    for _ in range(30):
        model(kit.data(6, 8)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=changed)


@expect("forward", "mathematics")
def gelu_is_approximated(kit, changed):
    def middle(x):
        return kit.F.gelu(x, approximate="tanh" if changed else "none")  # <- origin

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def a_layer_norm_has_another_epsilon(kit, changed):
    def middle(x):
        return kit.F.layer_norm(x, [8], eps=1e-6 if changed else 1e-5)  # <- origin

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def a_hand_written_norm_is_unbiased(kit, changed):
    class Norm(kit.Layer):
        def forward(self, x):
            centred = x - x.mean(-1, keepdim=True)
            return centred / (x.var(-1, keepdim=True) + 1e-5).sqrt()

    def middle(x):
        return model.norm(x)  # <- origin

    model = kit.net(middle)
    model.norm = Norm() if changed else kit.nn.LayerNorm(8, elementwise_affine=False)
    kit.train(model)


@expect("forward", "mathematics")
def a_fault_hides_among_the_rounding_of_bfloat16(kit, changed):
    def middle(x):
        return x + 0.02 * kit.F.leaky_relu(x, 0.3 if changed else 0.1)  # <- origin

    model = kit.net(middle, 64)
    with low(kit, changed):
        loss = model(kit.data(32, 8)).float().square().mean()
    loss.backward()


@expect("forward", "mathematics")
def one_row_is_wrong_in_bfloat16(kit, changed):
    def middle(x):
        rows = kit.fw.arange(4096)
        x = x.tanh()
        return x.masked_fill((rows == 3000)[:, None], 0.0) if changed else x  # <- origin

    model = kit.net(middle, 64)
    with low(kit, changed):
        loss = model(kit.data(4096, 8)).float().square().mean()
    loss.backward()


@expect("forward", "mathematics")
def the_causal_mask_is_off_by_one(kit, changed):
    def middle(x):
        mask = kit.fw.ones(6, 8).triu(2 if changed else 1).bool()  # <- origin
        return x.masked_fill(mask, -np.inf).softmax(-1)

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def a_view_is_written_to(kit, changed):
    def middle(x):
        x = x * 2
        if changed:
            x[:, :2].mul_(0.5)  # <- origin
        return x.tanh()

    kit.train(kit.net(middle))


@expect("forward", "precision")
def float16_overflows(kit, changed):
    def middle(x):
        squares = (x * 300).square()  # <- origin
        return x / squares.mean(-1, keepdim=True).sqrt()

    dtype = kit.fw.float16 if changed else kit.fw.float32
    kit.net(middle).to(dtype)(kit.data(6, 8).to(dtype))


@expect("forward", "random")
def dropout_is_left_on(kit, changed):
    def middle(x):
        return kit.F.dropout(x.tanh(), 0.1, training=changed)  # <- origin

    with kit.fw.no_grad():
        kit.net(middle)(kit.data(6, 8))


@expect("forward", "random")
def logging_uses_up_a_random_draw(kit, changed):
    model = kit.net(kit.F.relu)
    if changed:
        kit.fw.randn(6, 8).mean().item()
    x = kit.fw.randn(6, 8)  # <- origin
    model(x).sum().backward()


@expect("forward", "data")
def batches_come_in_another_order(kit, changed):
    model, rows = kit.net(kit.F.relu), list(kit.array(12, 8))
    for x in kit.fw.utils.data.DataLoader(rows, 4, shuffle=changed):  # <- origin
        model(x).sum().backward()


@expect("forward")
def running_statistics_have_another_momentum(kit, changed):
    norm, x = kit.nn.BatchNorm1d(8, momentum=0.9 if changed else 0.1), kit.data(6, 8)
    norm(x).sin().sum().backward()
    norm.eval()(x)  # <- origin


@expect("forward")
def the_first_run_is_compiled_wrongly(kit, changed):
    def faulty(graph, inputs):
        return lambda *args: [result * 1.1 for result in graph(*args)]

    block = kit.nn.Sequential(kit.linear(8, 8), kit.nn.Tanh())
    block = block if changed else kit.fw.compile(block, backend=faulty)
    hidden = block(kit.data(6, 8))  # <- origin
    hidden.sin().sum().backward()


@expect("backward", "precision")
def gradients_underflow_without_a_scaler(kit, changed):
    model = kit.net(kit.F.relu)
    with low(kit, changed, "float16"):
        loss = model(kit.data(6, 8)).float().square().mean() * 1e-7  # <- origin
    loss.backward()


@expect("backward")
def a_layer_runs_without_gradients(kit, changed):
    first, last = kit.linear(8, 8), kit.linear(8, 4)
    with kit.fw.set_grad_enabled(not changed):
        hidden = first(kit.data(6, 8)).tanh()  # <- origin
    last(hidden).sum().backward()


@expect("backward")
def a_layer_is_frozen(kit, changed):
    first, last = kit.linear(8, 8), kit.linear(8, 4).requires_grad_(not changed)
    hidden = first(kit.data(6, 8))
    result = last(hidden)  # <- origin
    result.sum().backward()


@expect("backward")
def a_penalty_goes_through_a_number(kit, changed):
    hidden = kit.linear(8, 8)(kit.data(6, 8))
    penalty = hidden.square().mean()
    loss = hidden.sin().mean() + (penalty.item() if changed else penalty)  # <- origin
    loss.backward()


@expect("update")
def gradients_are_clipped(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("SGD", model)
    model(kit.data(6, 8)).square().sum().backward()
    if changed:
        kit.nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # <- origin
    optimizer.step()


@expect("update", step=2)
def another_momentum(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("SGD", model, momentum=0.9 if changed else 0.95)
    for _ in range(3):
        model(kit.data(6, 8)).square().mean().backward()
        optimizer.step()  # <- origin
        optimizer.zero_grad()


@expect("update", step=1)
def a_little_weight_decay(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("AdamW", model, 1e-3, weight_decay=0.01 if changed else 0.0)
    model(kit.data(6, 8)).square().mean().backward()
    optimizer.step()  # <- origin


@expect("update", "precision")
def an_update_rounds_away(kit, changed):
    dtype = kit.fw.bfloat16 if changed else kit.fw.float32
    model = kit.net(kit.F.gelu).to(dtype)
    optimizer = kit.optimizer("SGD", model, 1e-4)
    model(kit.data(6, 8).to(dtype)).square().mean().backward()
    optimizer.step()  # <- origin


@expect("update", step=1)
def the_step_is_forgotten(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("SGD", model)
    for _ in range(2):
        model(kit.data(6, 8)).square().mean().backward()  # <- origin
        if not changed:
            optimizer.step()
        optimizer.zero_grad()
