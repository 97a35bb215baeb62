"""Pairs of runs that every framework can express. `changed` is False for the first of each."""

import numpy as np

from tests.comparison.kit import collecting

CASES = {}
expect = collecting(CASES)


@expect(None)
def nothing_changes(kit, changed):
    kit.train(kit.net(kit.F.relu), steps=12, kind="Adam")


@expect(None)
def softmax_is_spelled_out(kit, changed):
    def spelled(x):
        powers = (x * 2 - 3).exp()
        return powers / powers.sum(-1, keepdim=True)

    kit.train(kit.net(spelled if changed else lambda x: kit.F.softmax(x * 2, -1)))


@expect(None)
def factors_change_places(kit, changed):
    kit.train(kit.net(lambda x: (x * 3 * 0.5 if changed else x * 0.5 * 3).tanh()))


@expect(None)
def terms_change_places(kit, changed):
    def middle(x):
        a, b, c = x.sin(), x.tanh(), x.square()
        return a + c + b if changed else a + b + c

    kit.train(kit.net(middle))


@expect(None)
def a_value_is_computed_twice(kit, changed):
    def middle(x):
        centred = x - x.mean(-1, keepdim=True)
        again = x - x.mean(-1, keepdim=True) if changed else centred
        return again / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()

    kit.train(kit.net(middle), kind="Adam")


@expect(None)
def logging_is_added(kit, changed):
    def middle(x):
        (x.abs().max() if changed else x.tanh().max()).item()
        return x.tanh()

    model = kit.net(middle)
    optimizer = kit.optimizer("Adam", model)
    for _ in range(3):
        x = kit.data(6, 8)
        if changed:
            with kit.fw.no_grad():
                model(x * 2).mean().item()
        model(x).square().mean().backward()
        if changed:
            sum(float(it.grad.square().sum()) for it in model.parameters())
        optimizer.step()
        kit.clear(optimizer)


@expect(None)
def rows_are_taken_one_at_a_time(kit, changed):
    kit.train(kit.net(lambda x: kit.fw.stack([row.tanh() for row in x]) if changed else x.tanh()))


@expect(None)
def time_comes_before_batch(kit, changed):
    model, x = kit.net(kit.F.relu), kit.data(3, 5, 8)
    model(kit.swap(x, 1, 0, 2) if changed else x).square().mean().backward()


@expect(None)
def masks_are_written_differently(kit, changed):
    mask = kit.tensor(np.triu(np.full((6, 8), -1e9 if changed else -np.inf, "float32"), 1))
    kit.train(kit.net(lambda x: kit.F.softmax(x + mask, -1)))


@expect(None)
def a_batch_is_accumulated_in_halves(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("Adam", model)
    for _ in range(2):
        x = kit.array(8, 8)
        for part in np.split(x, 2 if changed else 1):
            (model(kit.tensor(part)).square().sum() / 8).backward()
        optimizer.step()
        kit.clear(optimizer)


@expect(None)
def a_bias_that_a_softmax_cancels_gets_only_noise(kit, changed):
    def middle(x):
        return kit.F.softmax(x / 3 if changed else x * (1 / 3), 0)

    kit.train(kit.net(middle), steps=4, kind="Adam")


@expect(None)
def the_update_is_written_by_hand(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("SGD", model)
    for _ in range(3):
        model(kit.data(6, 8)).square().mean().backward()
        if changed:
            with kit.fw.no_grad():
                for parameter in model.parameters():
                    parameter.subtract_(0.05 * parameter.grad)
        else:
            optimizer.step()
        kit.clear(optimizer)


@expect("forward", "mathematics")
def another_activation(kit, changed):
    def middle(x):
        x = x * 2
        x = kit.F.gelu(x) if changed else kit.F.relu(x)  # <- origin
        return x + 1

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def a_slightly_different_epsilon(kit, changed):
    def middle(x):
        size = x.square().mean(-1, keepdim=True)
        size = size + (1e-3 if changed else 1e-5)  # <- origin
        return x * size.rsqrt()

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def a_scale_is_left_out(kit, changed):
    def middle(x):
        scores = x.tanh() if changed else x.tanh() / 4  # <- origin
        return kit.F.softmax(scores, -1)

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def an_op_is_added(kit, changed):
    def middle(x):
        x = x.tanh()
        if changed:
            x = x.tanh()  # <- origin
        return x * 2

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def the_residual_takes_the_wrong_tensor(kit, changed):
    def middle(x):
        normed = x.tanh()
        branch = normed.sin()
        total = (normed if changed else x) + branch  # <- origin
        return total * 2

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def a_reshape_stands_for_a_transpose(kit, changed):
    def middle(x):
        heads = x.reshape([6, 2, 4])
        heads = heads.reshape([2, 6, 4]) if changed else kit.swap(heads, 1, 0, 2)  # <- origin
        return kit.F.softmax(heads, 1).reshape([6, 8])

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def the_loss_is_a_sum(kit, changed):
    squares = kit.net(kit.F.relu)(kit.data(6, 8)).square()
    loss = squares.sum() if changed else squares.mean()  # <- origin
    loss.backward()


@expect("forward", "mathematics")
def a_fault_follows_a_harmless_rewrite(kit, changed):
    def middle(x):
        x = x * 3 * 0.5 if changed else x * 0.5 * 3
        x = x.sin()
        return x.clip(-0.5 if changed else -0.6, 1.0)  # <- origin

    kit.train(kit.net(middle))


@expect("forward", "mathematics")
def the_last_op_of_an_inference_differs(kit, changed):
    with kit.fw.no_grad():
        logits = kit.net(kit.F.relu)(kit.data(6, 8))
        kit.F.sigmoid(logits) if changed else kit.F.softmax(logits, -1)  # <- origin


@expect("forward", "data", step=2)
def one_sample_differs(kit, changed):
    model = kit.net(kit.F.relu)
    for step in range(3):
        rows = kit.array(4096, 8)
        rows[3000] *= 1 + (changed and step == 1)
        x = kit.fw.tensor(rows) if kit.is_torch else kit.fw.to_tensor(rows)  # <- origin
        model(x).square().mean().backward()


@expect("forward", "weights")
def one_layer_starts_differently(kit, changed):
    first, second = kit.linear(8, 8), kit.linear(8, 4, scale=1.01 if changed else 1.0)
    hidden = first(kit.data(6, 8))
    result = second(hidden)  # <- origin
    result.sum().backward()


@expect("forward", "precision")
def a_variance_cancels(kit, changed):
    def middle(x):
        x = x + 1000
        mean = x.mean(-1, keepdim=True)
        if changed:
            squares = x.square().mean(-1, keepdim=True)
            variance = squares - mean.square()  # <- origin
        else:
            variance = (x - mean).square().mean(-1, keepdim=True)
        return (x - mean) * variance.rsqrt()

    kit.train(kit.net(middle))


@expect("backward", "mathematics")
def a_branch_is_detached(kit, changed):
    def middle(x):
        gate = kit.F.sigmoid(x)
        if changed:
            gate = gate.detach()  # <- origin
        return x * gate

    kit.train(kit.net(middle))


@expect("backward", "mathematics")
def a_detach_is_forgotten(kit, changed):
    def middle(x):
        gate = kit.F.sigmoid(x)
        gated = x * (gate if changed else gate.detach())  # <- origin
        return gated + 1

    kit.train(kit.net(middle))


@expect("backward", "mathematics")
def a_hook_scales_a_gradient(kit, changed):
    def middle(x):
        x = x.tanh()
        if changed:
            x.register_hook(lambda gradient: gradient * 0.5)  # <- origin
        return x + 1

    kit.train(kit.net(middle))


@expect("backward", "mathematics")
def a_custom_derivative_is_wrong(kit, changed):
    class Double(kit.Function):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, gradient):
            return gradient * 2.1

    def middle(x):
        doubled = Double.apply(x) if changed else x * 2  # <- origin
        return x.sin() + doubled

    kit.train(kit.net(middle))


@expect("backward", step=2)
def gradients_are_not_cleared(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("SGD", model)
    for _ in range(3):
        model(kit.data(6, 8)).square().mean().backward()  # <- origin
        optimizer.step()
        if not changed:
            kit.clear(optimizer)


@expect("update", "mathematics", step=1)
def another_learning_rate(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("Adam", model, 0.00102 if changed else 0.001)
    model(kit.data(6, 8)).square().mean().backward()
    optimizer.step()  # <- origin


@expect("update", step=1)
def a_layer_is_left_out_of_the_optimizer(kit, changed):
    model = kit.net(kit.F.relu)
    optimizer = kit.optimizer("SGD", model.last if changed else model)
    model(kit.data(6, 8)).square().mean().backward()
    optimizer.step()  # <- origin


@expect("update", step=20)
def the_rate_changes_late(kit, changed):
    model = kit.net(lambda x: x.tanh())
    early, late = kit.optimizer("SGD", model), kit.optimizer("SGD", model, 0.025)
    for step in range(1, 25):
        model(kit.data(6, 8)).square().mean().backward()
        (late if changed and step >= 20 else early).step()  # <- origin
        kit.clear(early)


@expect("forward", step=15)
def the_data_changes_late(kit, changed):
    model = kit.net(lambda x: x.tanh())
    optimizer = kit.optimizer("SGD", model)
    for step in range(1, 20):
        x = kit.data(6, 8) * (1.1 if changed and step >= 15 else 1.0)
        model(x).square().mean().backward()  # <- origin
        optimizer.step()
        kit.clear(optimizer)


@expect("forward", "mathematics")
def the_last_layer_forgets_its_residual(kit, changed):
    x = kit.data(6, 8)
    branch = kit.linear(8, 8)(x).tanh()  # <- origin
    return branch if changed else x + branch


@expect("forward", "mathematics")
def a_softmax_is_added_at_the_end(kit, changed):
    logits = kit.net(kit.F.relu)(kit.data(6, 8))
    return kit.F.softmax(logits, -1) if changed else logits  # <- origin


@expect(None)
def an_inference_is_logged(kit, changed):
    logits = kit.net(kit.F.relu)(kit.data(6, 8))
    if changed:
        kit.F.softmax(logits, -1).max().item()
        logits.argmax(-1).tolist()


@expect("forward", "precision")
def a_softmax_by_hand_overflows(kit, changed):
    def by_hand(x):
        powers = x.exp()  # <- origin
        return powers / powers.sum(-1, keepdim=True)

    scores = kit.data(6, 8) * 60
    kit.linear(8, 2)(by_hand(scores) if changed else kit.F.softmax(scores, -1)).sum().backward()
