"""Results as JUnit XML, one test case a job."""

from __future__ import annotations

from xml.etree import ElementTree

from ci_gen.reports import job_summary
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import Outcome
from ci_gen.reports.report import Report
from ci_gen.reports.terminal import detail_lines
from ci_gen.results.result import Result

_LOG_LINES = 40
# JUnit knows three ways not to pass; each element's `type` keeps our outcomes apart within them.
_ELEMENTS = {
    Outcome.FAILED: "failure",
    Outcome.NO_GOLDEN: "failure",
    Outcome.MISSING: "error",
    Outcome.OUT_OF_DATE: "error",
    Outcome.CRASHED: "error",
    Outcome.CLUSTER_FAULT: "error",
    Outcome.CANCELLED: "error",
    Outcome.NOT_COMPARED: "skipped",
    Outcome.SKIPPED: "skipped",
}


def render(report: Report) -> str:
    elements = [_ELEMENTS.get(Outcome.of(result)) for result in report.results]
    counts = {
        "name": report.name,
        "tests": str(len(elements)),
        "failures": str(elements.count("failure")),
        "errors": str(elements.count("error")),
        "skipped": str(elements.count("skipped")),
        "time": f"{sum(result.seconds for result in report.results):.3f}",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts)
    if report.code:
        properties = ElementTree.SubElement(suite, "properties")
        ElementTree.SubElement(properties, "property", name="commit", value=one_line(report.code.commit))
    suite.extend(map(_test_case, report.results))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode")


def _test_case(result: Result) -> ElementTree.Element:
    job_id, outcome = one_line(result.id), Outcome.of(result)
    case = ElementTree.Element(
        "testcase", name=job_id, classname=job_id.partition("/")[0], time=f"{result.seconds:.3f}"
    )
    message = f"{outcome.label.lower()}: {job_summary.reason(result)}"
    if outcome in _ELEMENTS:
        body = ElementTree.SubElement(case, _ELEMENTS[outcome], type=outcome.key, message=message)
    else:
        body = ElementTree.SubElement(case, "system-out")
    # GitLab shows the content and not the message, so the content says everything.
    body.text = "\n".join([message, *detail_lines(result, _LOG_LINES)])
    return case
