"""The evaluation report: one HTML page that needs no other file and runs no script."""

from plt_spark.report.page import render_report

__all__ = ["render_report"]
