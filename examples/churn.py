"""Who is about to leave, and why: a rare class, a threshold and each customer's reasons.

The customers are generated. Those on a monthly plan who often call support leave most.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score
from sklearn.model_selection import train_test_split

from tabmkit import TabMClassifier

rng, n = np.random.default_rng(0), 4000
customers = pd.DataFrame(
    {
        "plan": rng.choice(["monthly", "yearly"], n),
        "support_calls": rng.poisson(1.5, n),
        "months": rng.integers(1, 72, n),
        "region": rng.choice(["north", "south", "east", "west"], n),
    }
)
log_odds = 0.8 * customers["support_calls"] + 1.5 * (customers["plan"] == "monthly")
log_odds -= 4 + customers["months"] / 40
left = rng.logistic(size=n) < log_odds
X, X_test, y, y_test = train_test_split(customers, left, random_state=0)

model = TabMClassifier(preset="fast", random_state=0).fit(X, y)

# Losing a customer costs nine times as much as a needless call, so call from a risk of a tenth.
decided = model.with_threshold(0.1)
recalls = [recall_score(y_test, each.predict(X_test)) for each in (model, decided)]
print(f"Leavers found: {recalls[0]:.0%} at the usual threshold, and {recalls[1]:.0%} at 0.1.")

at_risk = X_test.iloc[np.argsort(-model.predict_proba(X_test)[:, 1])[:5]]
why = model.explain(at_risk)
reasons = at_risk.assign(
    risk=model.predict_proba(at_risk)[:, 1].round(2), reason=why.top(1, sign=+1)["column_1"]
)
print(f"The usual risk is {why.base_values[0]:.2f}. The highest, and their reasons:\n{reasons}")
