"""`io` and `metric` against real Paddle's, and their errors."""

from importlib import import_module

import numpy as np
import pytest

import sot_notebook.engine as engine
from sot_notebook.engine import io
from tests.engine.op_table import _rows

FEATURES = np.arange(14, dtype="float32").reshape(7, 2)

LOADERS = _rows("""
    DataLoader(pairs, batch_size=3) ¦ DataLoader(pairs, batch_size=3, shuffle=True, drop_last=True)
    DataLoader(pairs, batch_size=None) ¦ DataLoader(records, batch_size=4) ¦ DataLoader(rows)
    DataLoader(stream, batch_size=3) ¦ DataLoader(stream, batch_size=3, drop_last=True)
    DataLoader(tensors, batch_size=4, shuffle=True) ¦ DataLoader(Subset(pairs, [5, 0]), batch_size=2)
    DataLoader(pairs, batch_size=2, collate_fn=lambda batch: (batch[0][0], len(batch)))
    DataLoader(pairs, batch_sampler=BatchSampler(pairs, shuffle=True, batch_size=2))
    BatchSampler(sampler=SequenceSampler(pairs), batch_size=3, drop_last=True)
    RandomSampler(pairs, True, 9) ¦ WeightedRandomSampler(np.array([0.0, 1.0, 3.0]), 8)
    [len(part) for part in random_split(pairs, [0.5, 0.3, 0.2]) + random_split(pairs, [6, 1])]
""")  # noqa: E501


def datasets(paddle):
    class Mapped(paddle.io.Dataset):
        def __init__(self, sample):
            self.sample = sample

        def __getitem__(self, index):
            return self.sample(index)

        def __len__(self):
            return len(FEATURES)

    class Stream(paddle.io.IterableDataset):
        def __iter__(self):
            assert paddle.io.get_worker_info() is None
            yield from ((row, 0.5) for row in FEATURES)

    return {
        "pairs": Mapped(lambda n: (FEATURES[n], n % 3)),
        "records": Mapped(lambda n: {"x": FEATURES[n], "name": f"#{n}", "box": [n, np.int32(n)]}),
        "rows": Mapped(lambda n: FEATURES[n]),
        "stream": Stream(),
        "tensors": paddle.io.TensorDataset([paddle.to_tensor(FEATURES), paddle.arange(7)[:, None]]),
    }


def plain(batch):
    if hasattr(batch, "stop_gradient"):
        return str(batch.dtype), batch.stop_gradient, batch.tolist()
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    return [plain(item) for item in batch] if isinstance(batch, list | tuple) else batch


@pytest.mark.paddle
@pytest.mark.parametrize("row", LOADERS)
def test_gives_paddles_batches_from_the_same_numpy_seed(row):
    def epochs(paddle):
        np.random.seed(0)
        source = eval(row, {"np": np} | vars(paddle.io) | datasets(paddle))
        length = None if "stream" in row else len(source)
        return length, [[plain(batch) for batch in source] for _ in range(2)]

    assert epochs(engine) == epochs(import_module("paddle"))


def test_a_random_split_covers_the_data_and_follows_the_seed():
    def split(seed):
        engine.seed(seed)
        return [part.indices for part in io.random_split(range(20), [15, 5])]

    assert sorted(split(0)[0] + split(0)[1]) == list(range(20))
    assert split(0) != split(1)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("DataLoader([np.ones(2), np.ones(3)], batch_size=2)", ValueError, r"\[2\] and \[3\]: pad"),
        ("DataLoader([[1], [1, 2]], batch_size=2)", ValueError, "different lengths: pad"),
        ("DataLoader([None])", TypeError, "NoneType cannot be batched"),
        ("DataLoader(stream, shuffle=True)", ValueError, "sets its own order"),
        ("DataLoader(pairs, batch_sampler=[[0]], batch_size=2)", ValueError, "replaces batch_size"),
        ("DataLoader(pairs, batch_size=0)", ValueError, "batch_size must be positive"),
        ("TensorDataset([np.ones(2), np.ones(3)])", ValueError, r"one length, but got \[2, 3\]"),
        ("random_split(pairs, [3, 3])", ValueError, "does not add up to 7"),
    ],
)
def test_bad_data_is_named(code, error, message):
    with pytest.raises(error, match=message):
        list(eval(code, {"np": np} | vars(io) | datasets(engine)))


@pytest.mark.paddle
@pytest.mark.parametrize("topk", [(1,), (1, 3)])
@pytest.mark.parametrize("form", ["labels", "labels[:, None]", "np.eye(5)[labels]"])
def test_accuracy_is_paddles(topk, form):
    def figures(paddle):
        metric, rng = paddle.metric.Accuracy(topk), np.random.default_rng(0)
        found = [metric.accumulate()]
        for size in 8, 5:
            scores = paddle.to_tensor(rng.normal(size=(size, 5)))
            labels = eval(form, {"np": np, "labels": rng.integers(0, 5, size)})
            found.append(metric.update(metric.compute(scores, paddle.to_tensor(labels))))
        return metric.name(), np.array([*found, metric.accumulate()]).round(6).tolist()

    assert figures(engine) == figures(import_module("paddle"))
