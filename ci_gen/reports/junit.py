"""Renders results as JUnit XML, with one test case for each job."""

from __future__ import annotations

from xml.etree import ElementTree

from ci_gen.reports import job_text
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import Outcome
from ci_gen.reports.report import Report
from ci_gen.reports.summary import JobGroup
from ci_gen.reports.terminal import Detail, detail_lines
from ci_gen.results.result import Result

_DETAIL = Detail(log_lines=40)
# JUnit knows three ways not to pass. Each element's `type` keeps our outcomes apart within them.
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
    """Return the report as one test suite."""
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

    group_of: dict[str, tuple[JobGroup, str]] = {}
    for group in report.summary.groups:
        sentence = _group_sentence(group)
        for result in group.results:
            group_of[result.id] = group, sentence
    for result in report.results:
        group, sentence = group_of.get(result.id) or (JobGroup.of_one(result), "")
        suite.append(_test_case(result, group, sentence))

    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode")


def _group_sentence(group: JobGroup) -> str:
    """Say which group a job belongs to, or return an empty string if it failed alone."""
    if not group.is_many:
        return ""
    sentence = group.title
    if group.shared_setting:
        sentence += f": {group.shared_setting.describe()}"
    return f"{sentence}. The commands are for that group."


def _test_case(result: Result, group: JobGroup, group_sentence: str) -> ElementTree.Element:
    job_id = one_line(result.id)
    model = job_id.partition("/")[0]
    case = ElementTree.Element("testcase", name=job_id, classname=model, time=f"{result.seconds:.3f}")

    outcome = Outcome.of(result)
    message = f"{outcome.label.lower()}: {job_text.reason(result)}"
    if outcome in _ELEMENTS:
        body = ElementTree.SubElement(case, _ELEMENTS[outcome], type=outcome.key, message=message)
    else:
        body = ElementTree.SubElement(case, "system-out")

    # GitLab shows the content and not the message, so the content says everything.
    lines = [message]
    if group_sentence:
        lines.append(group_sentence)
    lines += detail_lines(result, group.next_steps, _DETAIL)
    body.text = "\n".join(lines)
    return case
