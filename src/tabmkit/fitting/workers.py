"""What a fit runs on, and where its independent pieces train: in turn, on threads or on Ray."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, Self

from tabmkit.backends.choice import Machine, agreed_device, automatic_device, checked_device
from tabmkit.backends.interface import SINGLE_PROCESS, Backend, ProcessGroup
from tabmkit.backends.workload import Workload
from tabmkit.executors import Executor, Result, first_finished, open_executor
from tabmkit.fitting.checkpoints import CheckpointFolder
from tabmkit.fitting.dataset import Dataset
from tabmkit.fitting.plan import FitOptions
from tabmkit.fitting.presets import Config
from tabmkit.training.budget import Budget

# A fit holds a few encodings of its rows, each with more inputs than the table has columns.
BYTES_PER_CELL = 16
# Each network holds its own encoding of the table. Those beyond the first may take this much.
MOST_EXTRA_BYTES = 2**27


@dataclass(frozen=True)
class Resources(Machine):
    checkpoints: CheckpointFolder | None = None
    backend: Backend | None = None  # which all networks of a fit in one process share

    @contextmanager
    def opened(self, config: Config) -> Iterator[Self]:
        """These resources with a back end."""
        if self.backend is not None:
            yield self
            return
        with closing(self.open_backend(config.embedding, config.loss)) as backend:
            yield replace(self, backend=backend)


def choose_resources(
    options: FitOptions, dataset: Dataset, config: Config, group: ProcessGroup = SINGLE_PROCESS
) -> Resources:
    """On Ray these are each worker's, which may have a GPU where this machine has none."""
    device, precision, is_local = options.device, options.precision, options.ray_address is None
    n_jobs = options.n_jobs if is_local else max(options.n_jobs or 1, 1)
    if device == "auto":
        # A function as the loss may keep tensors on the GPU, whatever the table's size.
        takes_any = group.size > 1 or callable(config.loss)
        for_gpu = options.config(replace(dataset.shape, is_for_gpu=True))
        on_gpu = None if takes_any else _workload(dataset, for_gpu)
        cpu = Machine("cpu", precision, n_jobs)
        device = automatic_device(cpu, _workload(dataset, config), on_gpu, options.time_limit)
    if is_local:
        device = agreed_device(checked_device(device, precision), options.device != "auto", group)
        return Resources(device, precision, n_jobs, group)
    has_gpu = device.startswith("cuda") or checked_device(device) != "cpu"
    return Resources("cuda" if has_gpu else "cpu", precision, n_jobs)


def _workload(dataset: Dataset, config: Config) -> Workload:
    schema = dataset.schema
    sizes = tuple(sorted(min(max(n, 1), config.max_levels) for n in schema.n_levels))
    n_bytes = len(dataset.sample) * (schema.n_numbers + len(sizes) + config.k) * BYTES_PER_CELL
    shape = dataset.n_rows, dataset.shape.n_numeric, sizes, max(dataset.n_classes, 1)
    # Where the bag's size follows from its first network, the others take little time.
    n_networks = 1 if config.most_epochs_in_all else config.n_networks
    return Workload(config, config, n_networks, *shape, n_bytes)


@dataclass(frozen=True)
class Task:
    number: int
    train: Callable[..., Any]  # called as train(*shared, budget=, on_epoch=)
    budget: Budget
    on_epoch: Callable[..., None]


# A task's number, and a function that tells `on_epoch` of its epochs and returns its result.
Finishing = tuple[int, Callable[[], Any]]


class Workers:
    """Trains one task after another, in this thread. Other kinds override `size` and `run`."""

    size = 1

    def run(
        self, tasks: Iterator[Task], *shared: Any, most_open: int | None = None
    ) -> Iterator[Finishing]:
        """Takes the next task only when a worker is free, so it may depend on earlier results.

        In this process, results come in the tasks' order, and at most `most_open` tasks have
        been taken but not yet yielded.
        """
        for task in tasks:
            train = partial(task.train, *shared, budget=task.budget, on_epoch=task.on_epoch)
            yield task.number, train


SEQUENTIAL = Workers()


class Threads(Workers):
    """Each task has a thread, and all share one back end.

    `on_epoch` is called on this thread, for one task after another, so that a history does not
    depend on which thread was quicker.
    """

    def __init__(self, executor: ThreadPoolExecutor, size: int, backend: Backend) -> None:
        self.executor, self.size, self.backend = executor, size, backend

    def run(
        self, tasks: Iterator[Task], *shared: Any, most_open: int | None = None
    ) -> Iterator[Finishing]:
        opened: deque[tuple[Task, Future[Any], deque[Any]]] = deque()
        news: SimpleQueue[Any] = SimpleQueue()

        def start(task: Task) -> None:
            epochs: deque[Any] = deque()

            def on_epoch(*args: Any) -> None:
                epochs.append(args)
                news.put(None)

            train = partial(task.train, *shared, budget=task.budget, on_epoch=on_epoch)
            future = self.executor.submit(copy_context().run, train)
            opened.append((task, future, epochs))
            future.add_done_callback(news.put)

        try:
            while True:
                n_free = self.size - sum(not future.done() for _, future, _ in opened)
                for task in islice(
                    tasks, min(n_free, most_open - len(opened) if most_open else n_free)
                ):
                    start(task)
                if not opened:
                    return
                task, future, epochs = opened[0]
                is_done = future.done()
                _tell(task, epochs)
                if is_done:
                    opened.popleft()
                    yield task.number, future.result
                else:
                    with suppress(Empty):  # On Windows, Ctrl-C cannot end a wait without a limit.
                        news.get(timeout=0.2)
        except KeyboardInterrupt:
            self.backend.interrupt()
            for task, future, epochs in opened:
                if future.exception() is None:
                    _tell(task, epochs)
                    yield task.number, future.result
            raise


def _tell(task: Task, epochs: deque[Any]) -> None:
    while epochs:
        task.on_epoch(*epochs.popleft())


class Processes(Workers):
    """The processes of a Ray cluster."""

    def __init__(self, executor: Executor) -> None:
        self.executor, self.size = executor, executor.n_slots

    def run(
        self, tasks: Iterator[Task], *shared: Any, most_open: int | None = None
    ) -> Iterator[Finishing]:
        pickled = self.executor.share(shared)
        running: dict[Future[Result], Task] = {}
        while True:
            for task in islice(tasks, self.size - len(running)):
                seconds = task.budget.seconds_left
                running[self.executor.submit(_train_remotely, task.train, pickled, seconds)] = task
            if not running:
                return
            for future in first_finished(running):
                task = running.pop(future)
                yield task.number, partial(_replay, task, future.result())


@contextmanager
def open_workers(
    options: FitOptions, dataset: Dataset, config: Config, resources: Resources
) -> Iterator[tuple[Workers, Resources]]:
    """The workers, and the resources to hand to their tasks."""
    if (ray_address := options.ray_address) is not None:
        n_gpus = int(resources.device == "cuda")
        with open_executor(ray_address, n_threads=resources.n_threads, n_gpus=n_gpus) as executor:
            yield Processes(executor), resources
        return
    with resources.opened(config) as shared:
        backend = shared.backend
        assert backend is not None
        # In turn, so that a callback hears of each epoch at once, and a stop gives one model.
        size = (
            1 if options.callback else count_side_by_side(dataset, config, backend.n_side_by_side)
        )
        with ThreadPoolExecutor(size, "tabmkit") as threads:
            try:
                yield Threads(threads, size, backend) if size > 1 else SEQUENTIAL, shared
            finally:
                backend.interrupt()  # After an error, the other networks stop at once.


def count_side_by_side(dataset: Dataset, config: Config, n_threads: int) -> int:
    """How many networks may train at once. The model does not depend on it."""
    # Streaming promises bounded memory, and the user's function may keep state.
    if dataset.is_streamed or callable(config.metric):
        return 1
    if config.n_networks > 1 and not any(map(config.first_alike, range(config.n_networks))):
        return n_threads  # They share one table.
    samples = [sample for sample in (dataset.sample, dataset.validation) if sample]
    n_cells = sum(sample.table.numbers.size + sample.table.codes.size for sample in samples)
    n_cells += sum(map(len, samples)) * (config.k + dataset.n_classes) // 4
    n_cells += sum(len(c) for s in samples if s.table.texts is not None for c in s.table.texts.flat)
    return min(n_threads, 1 + MOST_EXTRA_BYTES // (BYTES_PER_CELL * n_cells + 1))


def _train_remotely(
    train: Callable[..., Any], shared: tuple[Any, ...], seconds: float
) -> tuple[list[Any], Any]:
    """The epochs, and the result or the error: a pruned trial's epochs still count."""
    epochs: list[Any] = []
    try:
        budget = Budget.start(seconds)
        return epochs, train(*shared, budget=budget, on_epoch=lambda *args: epochs.append(args))
    except Exception as error:
        return epochs, error


def _replay(task: Task, result: Result) -> Any:
    if result.status != "ok":
        raise result.error or ChildProcessError(
            f"A worker failed ({result.message.rstrip('.')}). With a checkpoint folder, a fit "
            "that is started again goes on where it was."
        )
    epochs, outcome = result.value
    for args in epochs:
        task.on_epoch(*args)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
