"""The choices that shape an encoder. The defaults are the paper's."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    numerical_transform: str = "quantile"
    missing_flags: bool = False
    binary_columns: int = 2  # one-hot columns for a feature with two values
    min_level_count: int = 1  # rarer levels get no one-hot column
    max_levels: int = 20_000  # the most frequent ones, per feature
    category_statistics: bool = False  # counts and target means
    statistics_from: int = 0  # features with this many levels get them; 0: none does
    max_pairs: int = 0  # pairs of features that get them too
    value_statistics: bool = False  # numbers get them too, if their exact values matter
