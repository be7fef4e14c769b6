"""A whole fit: a dataset, options and a time budget in, a model out."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tabmkit.backends.interface import (
    SINGLE_PROCESS,
    SWITCH_VARIABLE,
    ProcessGroup,
    is_distributed,
)
from tabmkit.fitting.assembly import assemble
from tabmkit.fitting.bagging import Bag, train_bag
from tabmkit.fitting.checkpoints import CheckpointFolder, Identity, difference, identify
from tabmkit.fitting.dataset import Dataset
from tabmkit.fitting.plan import FitOptions, Plan
from tabmkit.fitting.progress import Monitor
from tabmkit.fitting.trend import with_trend
from tabmkit.fitting.workers import Resources, choose_resources, open_workers
from tabmkit.runtime import Predictor
from tabmkit.training.budget import Budget

# What training leaves of a time limit for the work after it, whose rows are bounded samples.
SHARE_FOR_ASSEMBLY, MOST_SECONDS_FOR_ASSEMBLY = 0.1, 3


class FitResult(NamedTuple):
    predictor: Predictor
    plan: Plan
    bag: Bag


def fit_model(dataset: Dataset, options: FitOptions, budget: Budget) -> FitResult:
    """After Ctrl-C this is the best model so far, with "interrupt" in its report."""
    with prepare(dataset, options, "fit") as (plan, resources, seed):
        config = options.config(plan.shape)
        verbose = 0 if resources.group.rank else options.verbose
        with (
            open_workers(options, dataset, config, resources) as (workers, resources),
            Monitor(plan.metric, budget, verbose, options.callback, resources.group) as monitor,
        ):
            kept = min(SHARE_FOR_ASSEMBLY * (options.time_limit or 0), MOST_SECONDS_FOR_ASSEMBLY)
            bag = train_bag(
                plan,
                resources,
                config,
                seed,
                budget=budget.reserve(kept),
                on_epoch=partial(monitor.on_epoch, config),
                workers=workers,
            )
    if options.was_stopped_by_callback:
        bag = replace(bag, stopped_by="callback")
    predictor = assemble(plan, bag, monitor, options.params, resources.group.size)
    return FitResult(predictor, plan, bag)


@contextmanager
def prepare(
    dataset: Dataset, options: FitOptions, purpose: str
) -> Iterator[tuple[Plan, Resources, int]]:
    """What a "fit" and a "search" start from. The seed is the checkpoints', if there are any."""
    if options.callback and options.ray_address:
        raise ValueError(
            "A callback cannot follow or stop networks on Ray, whose epochs arrive only when they "
            "are trained. Leave out callback or ray_address."
        )
    with _joined_group() as group:
        if group.size > 1 and options.ray_address:
            raise ValueError("A fit runs under torchrun or on Ray. Leave out one of them.")
        folder = CheckpointFolder(options.checkpoint_dir, group) if options.checkpoint_dir else None
        resumed = folder.identity if folder else None
        seed = resumed["seed"] if resumed else group.broadcast(options.draw_seed)
        # A resumed fit may have another limit, and must keep its rows.
        config, seconds = options.config(dataset.shape), None if folder else options.time_limit
        if options.preset != "paper" and (dataset.time_column is not None or dataset.schema.trend):
            dataset = with_trend(dataset, config)
        resources = replace(choose_resources(options, dataset, config, group), checkpoints=folder)
        plan = Plan.of(dataset, config, seed, resources.device, seconds)
        # A resumed fit keeps its networks, on whichever device it goes on.
        is_for_gpu = resumed["is_for_gpu"] if resumed else resources.device != "cpu"
        plan = replace(plan, is_for_gpu=is_for_gpu)
        if folder or group.size > 1:
            identity = identify(purpose, seed, plan, options)
            _check_agreement(group, identity, options)
            if folder:
                folder.claim(identity)
        yield plan, resources, seed


def _joined_group() -> AbstractContextManager[ProcessGroup]:
    if not is_distributed():
        return nullcontext(SINGLE_PROCESS)
    from tabmkit.backends.torch.distributed import joined_group

    return joined_group()


def _check_agreement(group: ProcessGroup, identity: Identity, options: FitOptions) -> None:
    settings = identity["settings"] | {"time_limit": options.time_limit}
    settings |= {"callback": options.callback is not None}
    identities = group.all_gather(identity | {"settings": settings})
    for rank, other in enumerate(identities):
        if reason := difference(other, identities[0]):
            raise ValueError(
                f"Process {rank} makes its fit {reason}. Give every process the whole table and "
                f"the same arguments, or set {SWITCH_VARIABLE}=0 to let each fit its own model."
            )
