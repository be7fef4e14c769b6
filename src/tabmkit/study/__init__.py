"""Compare models on many datasets, and learn how far the ranking depends on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabmkit.study.audit import audit_suite as audit_suite
    from tabmkit.study.datasets.catalogue import search_catalogue as search_catalogue
    from tabmkit.study.report.document import Report as Report
    from tabmkit.study.report.document import make_report as make_report
    from tabmkit.study.report.proposal import select_datasets as select_datasets
    from tabmkit.study.run.runner import run_study as run_study

_HOMES = {
    "Report": "report.document",
    "audit_suite": "audit",
    "make_report": "report.document",
    "run_study": "run.runner",
    "search_catalogue": "datasets.catalogue",
    "select_datasets": "report.proposal",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a report never pays for the models that a study trains.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
