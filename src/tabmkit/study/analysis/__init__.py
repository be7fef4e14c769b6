"""Pure functions from tables to tables, which import nothing else of tabmkit.

`runs` has a row for each run. `errors`, `deviations` and `ranks` have a row for each dataset and
a column for each model, and lower is better in them.
"""
