"""Writes train.csv, test.csv and new.csv into the current folder.

The rows are the Breast Cancer Wisconsin (Diagnostic) data of W. H. Wolberg, W. N. Street and
O. L. Mangasarian, which scikit-learn bundles.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

dataset = load_breast_cancer(as_frame=True)
table = dataset.data.assign(diagnosis=dataset.target_names[dataset.target])
train, test = train_test_split(table, stratify=table["diagnosis"], random_state=0)

train.to_csv("train.csv", index=False)
test.to_csv("test.csv", index=False)
test.drop(columns="diagnosis").to_csv("new.csv", index_label="id")
print(f"Wrote {len(train)} tumours to train.csv, and {len(test)} others to test.csv and new.csv.")
