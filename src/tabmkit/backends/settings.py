"""How a network is trained."""

from dataclasses import dataclass

# Each of Muon's rounds maps a singular value v to a v + b v^3 + c v^5. Each is the polynomial
# closest to one on the range that the round before leaves (with 2% to spare for rounding),
# starting from [0.015, 1] for three rounds and [0.005, 1] for four. They end within 0.18 and 0.1.
MUON_ROUNDS = {
    3: [(7.7538, -21.5729, 15.2780), (3.3682, -2.4323, 0.4733), (2.3840, -1.6929, 0.3974)],
    4: [
        (8.1400, -23.0368, 16.3967),
        (3.8518, -2.7640, 0.5084),
        (3.1586, -2.2837, 0.4577),
        (2.1981, -1.5352, 0.3822),
    ],
}


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    optimizer: str = "adamw"  # or "muon", which leaves all but the blocks' weights to AdamW
    learning_rate: float = 0.002
    muon_rate_ratio: float = 10.0  # Muon's rate over AdamW's
    muon_rounds: int = 4  # a key of `MUON_ROUNDS`
    weight_decay: float = 0.0003
    bin_decay: float = 0.0  # further weight decay on the steps of piecewise embeddings
    level_decay: float = 0.0  # the same on the levels of wide features, which Muon leaves to AdamW
    gradient_clip: float = 1.0  # 0: off
    dropout: float = 0.1
    batch_size: int = 256
    share_batches: bool = True
    max_epochs: int = 10_000
    patience: int = 16  # 0: off
    adapts_patience: bool = False  # to the course of the validation error
    schedule: str = "constant"  # see training/schedules.py
    average_steps: int = 0  # the horizon of the running average of the weights; 0: off
