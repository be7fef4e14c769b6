"""One page that says who is best, and how far to believe it."""

from tabmkit.study.report.document import Report, make_report

__all__ = ["Report", "make_report"]
