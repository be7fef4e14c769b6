"""Writes customers.csv, the tutorial's table, into the current folder.

The customers are generated. New ones on a monthly plan who often call support leave most.
"""

import numpy as np
import pandas as pd

rng, n = np.random.default_rng(0), 6000
plan, calls = rng.choice(["monthly", "yearly"], n), rng.poisson(1.5, n)
days, fee = rng.integers(30, 2000, n), rng.uniform(20, 90, n)
log_odds = 0.8 * calls + 1.5 * (plan == "monthly") - days / 900 + fee / 40 - 4.8
customers = pd.DataFrame(
    {
        "customer": [f"C-{number:04}" for number in range(n)],
        "joined": pd.Timestamp("2025-01-01") - pd.to_timedelta(days, "D"),
        "plan": plan,
        "fee": [f"${amount:.2f}" for amount in fee],
        "calls": calls,
        "region": rng.choice(["north", "south", "east", "west", ""], n),
        "left": np.where(rng.logistic(size=n) < log_odds, "yes", "no"),
    }
)
customers.to_csv("customers.csv", index=False)
print(f"Wrote {n:,} customers to customers.csv.")
