"""A fold's rows as a network sees them: encoded inputs, a scaled target and relative weights."""

from dataclasses import dataclass

from tabmkit.backends.interface import EncodedRows
from tabmkit.features.encoder import Encoder, Further, fit_encoder
from tabmkit.features.feature import EncoderSettings, Training
from tabmkit.features.ramps import Ramps
from tabmkit.fitting.dataset import Dataset, Sample
from tabmkit.fitting.labels import Labeller, without_offsets
from tabmkit.objectives.objective import Objective, Scaling


@dataclass(frozen=True)
class Preprocessing:
    """What was learnt from one fold's training rows."""

    encoder: Encoder
    labeller: Labeller
    further: Further

    @property
    def objective(self) -> Objective:
        return self.labeller.objective

    @property
    def scaling(self) -> Scaling:
        return self.labeller.scaling

    @property
    def n_outputs(self) -> int:
        """The network's, with any slopes."""
        return self.objective.head.width if self.objective.head else len(self.scaling[0])

    def transform(self, rows: Sample) -> EncodedRows:
        """For further training rows, which the encoder has never seen."""
        inputs = self.further(rows.table, rows.groups, rows.times)
        return EncodedRows(*inputs, *self.labeller.labels(rows))


def fit_preprocessing(
    dataset: Dataset, train: Sample, objective: Objective, settings: EncoderSettings, seed: int
) -> tuple[Preprocessing, EncodedRows]:
    labeller = Labeller.fit(dataset, train, objective, Ramps())
    fitted = fit_encoder(as_training(dataset, train, labeller, settings, seed))
    if len(ramps := fitted.encoder.ramps):
        labeller = Labeller.fit(dataset, train, objective, ramps)
    preprocessing = Preprocessing(fitted.encoder, labeller, fitted.further)
    return preprocessing, EncodedRows(*fitted.inputs, *labeller.labels(train))


def as_training(
    dataset: Dataset, rows: Sample, labeller: Labeller, settings: EncoderSettings, seed: int
) -> Training:
    """The rows as an encoder learns from them. The labeller's ramps play no part."""
    objective = labeller.objective
    plain = without_offsets(rows, labeller.offsets, objective)
    return Training(
        table=rows.table,
        y=objective.scale_target(plain.y, *labeller.scaling),
        weights=plain.weights,
        groups=rows.groups,
        times=rows.times,
        schema=dataset.schema,
        settings=settings,
        seed=seed,
        is_robust=objective.is_robust,
        is_sample=dataset.is_streamed,
        directions=dataset.directions,
    )
