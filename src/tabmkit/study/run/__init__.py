"""Running a study: its file, its protocols, its folder, and the loop that fills the folder."""

from tabmkit.study.run.runner import run_study

__all__ = ["run_study"]
