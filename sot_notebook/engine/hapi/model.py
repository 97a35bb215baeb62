"""`paddle.Model`: the loops that train, evaluate and run a layer."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from typing import Any

import numpy as np

import sot_notebook.engine as paddle
from sot_notebook.engine.core.tensor import Parameter, Tensor
from sot_notebook.engine.hapi.summaries import summary
from sot_notebook.engine.io import DataLoader
from sot_notebook.engine.metric import Metric
from sot_notebook.engine.nn.arguments import positive
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.optimizer.base import Optimizer
from sot_notebook.engine.optimizer.lr import LRScheduler


class Model:
    """A batch holds the network's inputs and then the labels.

    The inputs are as many as `inputs` describes, or else as `forward` has required parameters.
    """

    def __init__(self, network: Layer, inputs: Any = None, labels: Any = None) -> None:
        if not isinstance(network, Layer):
            raise TypeError(f"Model needs a Layer, not {type(network).__name__}")
        self.network = network
        self._inputs = _listed(inputs)
        self._optimizer: Optimizer | None = None
        self._loss: Callable[..., Any] | None = None
        self._metrics: list[Metric] = []
        self._batch_metrics: list[Any] = []
        """What each metric made of the latest batch alone."""

    def prepare(
        self,
        optimizer: Optimizer | None = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
    ) -> None:
        """`loss` and each metric's `compute` are given the outputs and then the labels."""
        if loss is not None and not callable(loss):
            raise TypeError(f"loss must be a layer or a function, not {type(loss).__name__}")
        if stray := [each for each in _listed(metrics) if not isinstance(each, Metric)]:
            raise TypeError(f"metrics must be paddle.metric.Metric objects, not {stray[0]!r}")
        self._optimizer, self._loss, self._metrics = optimizer, loss, _listed(metrics)

    def parameters(self) -> list[Parameter]:
        return self.network.parameters()

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        return summary(self.network, input_size or self._inputs or None, dtype)

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: str | os.PathLike[str] | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        *,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train on a dataset or a loader, and step the optimizer's schedule after each batch."""
        loader = _loader("train_data", train_data, batch_size, shuffle, drop_last)
        for name, every in ("eval_freq", eval_freq), ("save_freq", save_freq):
            positive(name, every)
        positive("accumulate_grad_batches", accumulate_grad_batches)
        for epoch in range(epochs):
            if num_iters == 0:
                break
            if verbose:
                print(f"Epoch {epoch + 1}/{epochs}")
            progress = _Progress(loader, num_iters, log_freq, verbose)
            self._train_epoch(progress, accumulate_grad_batches)
            num_iters = num_iters and num_iters - progress.steps
            if save_dir is not None and epoch % save_freq == 0:
                self.save(os.path.join(save_dir, str(epoch)))
            if eval_data is not None and epoch % eval_freq == 0:
                self.evaluate(eval_data, batch_size, log_freq, verbose)
        if save_dir is not None:
            self.save(os.path.join(save_dir, "final"))

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        *,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """The metrics over all batches and, as in Paddle, the loss of the last one."""
        progress = _Progress(
            _loader("eval_data", eval_data, batch_size), num_iters, log_freq, verbose
        )
        if verbose:
            print("Eval begin...")
        self._reset_metrics()
        for batch in progress:
            self.network.eval()
            with paddle.no_grad():
                progress.figures = self._figures(self._losses(*self._split(batch)))
        return progress.figures

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
    ) -> list[Any]:
        """For each output, its array for each batch, or with `stack_outputs` one array for all."""
        progress = _Progress(_loader("test_data", test_data, batch_size), None, 1, min(verbose, 1))
        batches = [self.predict_batch(self._split(batch)[0]) for batch in progress]
        return [np.vstack(each) if stack_outputs else each for each in zip(*batches, strict=True)]

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """The losses and, if there are metrics, this batch's figures for those."""
        return self._with_metrics(self._train(inputs, labels, update))

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        self.network.eval()
        with paddle.no_grad():
            return self._with_metrics(self._losses(inputs, labels))

    def predict_batch(self, inputs: Any) -> list[np.ndarray[Any, Any]]:
        self.network.eval()
        with paddle.no_grad():
            return [output.numpy() for output in _listed(self.network(*_tensors(inputs)))]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `path`.pdparams and, if there is an optimizer, `path`.pdopt."""
        paddle.save(self.network.state_dict(), f"{path}.pdparams")
        if self._optimizer is not None:
            paddle.save(self._optimizer.state_dict(), f"{path}.pdopt")

    def load(self, path: str | os.PathLike[str], *, reset_optimizer: bool = False) -> None:
        stem = os.fspath(path).removesuffix(".pdparams")
        state = paddle.load(f"{stem}.pdparams")
        if missing := [name for name in self.network.state_dict() if name not in state]:
            raise ValueError(f"{stem}.pdparams has no {missing[0]!r}, so nothing was loaded")
        self.network.set_state_dict(state)
        if self._optimizer and not reset_optimizer and os.path.exists(f"{stem}.pdopt"):
            self._optimizer.set_state_dict(paddle.load(f"{stem}.pdopt"))

    def _train_epoch(self, progress: "_Progress", accumulated: int) -> None:
        self._reset_metrics()
        for batch in progress:
            update = progress.steps % accumulated == 0 or progress.steps == progress.total
            losses = self._train(*self._split(batch), update)
            progress.figures = self._figures(losses)
            if self._optimizer and isinstance(self._optimizer._learning_rate, LRScheduler):
                self._optimizer._learning_rate.step()

    def _train(self, inputs: Any, labels: Any, update: bool) -> list[Tensor]:
        if self._optimizer is None or self._loss is None:
            raise RuntimeError("To train, first call prepare() with an optimizer and a loss")
        self.network.train()
        losses = self._losses(inputs, labels)
        sum(losses[1:], losses[0]).backward()
        if update:
            self._optimizer.step()
            self._optimizer.clear_grad()
        return losses

    def _losses(self, inputs: Any, labels: Any) -> list[Tensor]:
        """Run the network on one batch, and count the batch in each metric."""
        given = [*_listed(self.network(*_tensors(inputs))), *_tensors(labels)]
        losses = _listed(self._loss(*given)) if self._loss else []
        with paddle.no_grad():
            computed = [_listed(metric.compute(*given)) for metric in self._metrics]
        self._batch_metrics = [
            metric.update(*map(np.asarray, each))
            for metric, each in zip(self._metrics, computed, strict=True)
        ]
        return losses

    def _with_metrics(self, losses: Sequence[Tensor]) -> Any:
        arrays = [loss.numpy() for loss in losses]
        return (arrays, self._batch_metrics) if self._metrics else arrays

    def _figures(self, losses: Sequence[Tensor]) -> dict[str, Any]:
        figures = {"loss": [float(loss.numpy().mean()) for loss in losses]} if losses else {}
        for metric in self._metrics:
            figures.update(zip(_listed(metric.name()), _listed(metric.accumulate()), strict=True))
        return figures

    def _reset_metrics(self) -> None:
        for metric in self._metrics:
            metric.reset()

    def _split(self, batch: Any) -> tuple[list[Any], list[Any]]:
        fields, count = _listed(batch), len(self._inputs)
        if not count:
            parameters = inspect.signature(self.network.forward).parameters.values()
            positional = (p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
            count = sum(p.default is p.empty for p in positional) or 1
        return fields[:count], fields[count:]


class _Progress:
    """Goes through a loader's batches, and prints `figures` as often as `verbose` asks."""

    def __init__(self, loader: Any, limit: int | None, log_freq: int, verbose: int) -> None:
        source = getattr(loader, "dataset", loader)
        self.total = len(loader) if isinstance(source, Sized) else None
        self.steps = 0
        self.figures: dict[str, Any] = {}
        self._batches, self._verbose = islice(loader, limit), verbose
        self._log_freq = positive("log_freq", log_freq)

    def __iter__(self) -> Iterator[Any]:
        is_shown = True
        for batch in self._batches:
            self.steps += 1
            yield batch
            if is_shown := self._verbose == 2 and self.steps % self._log_freq == 0:
                self._show()
        if self._verbose and not is_shown:
            self._show()

    def _show(self) -> None:
        step = f"step {self.steps}/{self.total}" if self.total else f"step {self.steps}"
        figures = (
            f"{name}: {' '.join(f'{x:.4f}' for x in np.ravel(value))}"
            for name, value in self.figures.items()
        )
        print(step, *figures, sep=" - ")


def _loader(
    argument: str, data: Any, batch_size: int, shuffle: bool = False, drop_last: bool = False
) -> Any:
    if data is None:
        raise ValueError(f"{argument} must be a Dataset or a DataLoader, not None")
    if not isinstance(data, paddle.io.Dataset):
        return data
    shuffle &= not isinstance(data, paddle.io.IterableDataset)
    return DataLoader(data, batch_size=batch_size, shuffle=shuffle, drop_last=drop_last)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _tensors(values: Any) -> list[Tensor]:
    return [x if isinstance(x, Tensor) else paddle.to_tensor(x) for x in _listed(values)]
