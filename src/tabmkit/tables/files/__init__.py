"""Tables in files: reading them whole or in batches, and writing them."""

from typing import Any


def read_table(source: Any) -> Any:
    import pandas as pd

    return pd.read_parquet(source) if str(source).endswith(".parquet") else pd.read_csv(source)
