import re
from dataclasses import replace
from html.parser import HTMLParser

import click
import pytest
from junitparser import Error, Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt

from ci_gen.compare.verdict import Against, Verdict
from ci_gen.reports import chat, markdown
from ci_gen.reports.formats import FORMATS, render
from ci_gen.reports.report import Report
from ci_gen.reports.terminal import result_text, summary_text
from ci_gen.results.result import Status
from tests.reports import samples
from tests.reports.samples import HOSTILE, crashed, curve, every_kind, failed, hostile, passed


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def text_of(result):
    return click.unstyle(result_text(result))


def test_a_failure_says_where_it_began_and_what_to_type():
    lines = text_of(failed()).splitlines()
    assert lines[:2] == [
        "FAILED gpt/drift/dev/h100",
        "  lm loss left its noise band at step 31 (repeat 2 of 3)",
    ]
    assert [line.split()[0] for line in lines[2:6]] == ["step", "30", "31", "32"]
    assert lines[4].endswith("<- first of 20")
    assert lines[6:] == [
        "  reproduce: ci-gen launch gpt/drift/dev/h100 --scope mr",
        "  intended?  ci-gen golden accept gpt/drift/dev/h100",
    ]


def test_every_failed_metric_is_named_and_no_passing_one():
    verdicts = (
        Verdict((curve("grad-norm"), curve(drift_from=31), curve("mtp loss", drift_from=9))),
        Verdict((curve(drift_from=40),), Against.UNINTERRUPTED_RUN),
    )
    text = text_of(failed(verdicts=verdicts))
    assert "mtp loss left its noise band at step 9" in text
    assert "lm loss left its noise band at step 40 (against the uninterrupted run)" in text
    assert "grad-norm" not in text
    assert text.index("first of 20") < text.index("mtp loss")


def test_a_crash_shows_the_log_and_a_retried_job_its_attempts():
    assert "  | loading\n  | 100%\n  | torch.OutOfMemoryError" in text_of(crashed())
    text = text_of(samples.cluster_fault())
    assert "attempt 1: preemption after 1m40s on h1" in text
    assert "attempt 2: node failure after 30s on h2: h2 went down" in text


def test_a_pass_says_what_was_compared_or_that_nothing_was():
    assert text_of(passed()) == "PASSED gpt/fine/dev/h100   lm loss matched the golden in 2 repeats"
    unchecked = text_of(samples.result("a/b/c", Status.PASSED))
    assert unchecked == "NOT COMPARED a/b/c   ran to its end, but nothing was compared"


def test_a_pass_keeps_its_notes():
    stale = replace(curve("iteration-time"), notes=("The golden is stale.",))
    report = Report((passed(verdicts=(Verdict((stale,)),)),))
    for output_format in FORMATS:
        assert "The golden is stale." in render(output_format, report)


def test_long_text_is_wrapped_but_an_id_is_never_cut():
    job_id = "gpt/" + "very-long-name_" * 12 + "/dev"
    lines = text_of(crashed(job_id, reason="word " * 60, notes=("note " * 60,))).splitlines()
    assert lines[0] == f"CRASHED {job_id}"
    assert all(len(line) <= 80 for line in lines if job_id not in line)


def test_totals_keep_every_outcome_apart():
    assert click.unstyle(summary_text(every_kind())).splitlines()[-1] == (
        "9 jobs: 1 failed, 1 without a golden, 1 missing, 1 crashed, 1 lost to the cluster, 1 cancelled, "
        "1 not compared, 1 skipped, 1 passed"
    )


@pytest.mark.parametrize("output_format", FORMATS)
def test_every_format_names_every_job_and_shows_what_was_not_compared(output_format):
    text = render(output_format, Report(tuple(every_kind())))
    assert all(job.id in text for job in every_kind())
    assert re.search("not.compared", text, re.IGNORECASE)


@pytest.mark.parametrize(
    ("jobs", "headline"),
    [
        ([passed(), passed("b")], "all 2 jobs passed"),
        ([passed(), passed("b", compared=False)], "1 of 2 jobs passed, and none failed"),
        ([passed(compared=False)], "nothing was compared"),
        ([passed(), failed(blocking=False)], "no blocking job failed"),
        ([passed(), failed()], "1 of 2 jobs did not pass"),
        ([crashed(), failed(blocking=False)], "2 of 2 jobs did not pass (1 not blocking)"),
    ],
)
def test_the_headline_claims_no_more_than_was_checked(jobs, headline):
    assert Report(tuple(jobs)).headline == headline


def test_junit_reads_back_with_the_outcomes_apart():
    (suite,) = JUnitXml.fromstring(render("junit", Report(tuple(every_kind()), "dev")).encode())
    assert (suite.name, suite.tests, suite.failures, suite.errors, suite.skipped) == ("dev", 9, 2, 4, 2)
    cases = {case.name.split("/")[1]: case.result for case in suite}
    assert cases["fine"] == []
    assert {name: (type(found[0]), found[0].type) for name, found in cases.items() if found} == {
        "drift": (Failure, "failed"),
        "new": (Failure, "no_golden"),
        "crash": (Error, "crashed"),
        "node": (Error, "cluster_fault"),
        "gone": (Error, "missing"),
        "stopped": (Error, "cancelled"),
        "smoke": (Skipped, "not_compared"),
        "fp8": (Skipped, "skipped"),
    }
    assert "at step 31" in cases["drift"][0].text
    assert "reproduce: ci-gen launch" in cases["drift"][0].text


def test_outside_text_stays_text_in_xml():
    (suite,) = JUnitXml.fromstring(render("junit", Report((hostile(),), HOSTILE + "\ud800")).encode())
    (case,) = suite
    assert "<script>window.hacked=1</script>" in case.name
    assert "]]> &amp; **bold**" in case.result[0].text


def test_outside_text_stays_text_in_a_terminal():
    text = click.unstyle(render("terminal", Report((replace(hostile(), reason="\x1b]0;title\x07\x1bc"),))))
    assert text.replace("\n", "").isprintable()
    assert not re.search(r"^\s*::", text, re.MULTILINE)


def test_outside_text_stays_text_in_markdown():
    green = replace(hostile(), id=f"other {HOSTILE}", status=Status.SKIPPED)
    source = render("markdown", Report((hostile(), green), HOSTILE))
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)
    page = Page(rendered)
    assert set(page.tags) == {"h2", "h3", "p", "strong", "code", "pre", "details", "summary", "ul", "li"}
    assert (page.tags.count("strong"), page.tags.count("pre")) == (1, 1)
    assert "<script>window.hacked=1</script>" in page.text
    outside_code = Page(re.sub(r"<code.*?</code>", "", rendered, flags=re.DOTALL)).text
    assert not re.search("@all|#12", outside_code)
    assert not re.search("^/", source, re.MULTILINE)


def test_outside_text_stays_text_in_html():
    page = Page(render("html", Report((hostile(),), HOSTILE, run_url='https://x.invalid/"><b>')))
    assert page.tags.count("script") == page.tags.count("a") == 1
    assert not {"img", "i", "u"} & set(page.tags)
    assert "<script>window.hacked=1</script>" in page.text


def test_outside_text_stays_text_in_chat():
    text = chat.render(Report((hostile(),), HOSTILE))
    assert "<" not in text
    assert "&lt;!channel&gt;" in text
    assert text.count("`") == 6


def test_a_comment_draws_the_shape_of_the_change():
    line = re.search(r"steps 1 to 50: (\S+) \(largest \+0.0\d+%\)", markdown.render(Report((failed(),))))
    assert set(line[1][:20]) <= set("▁▂")
    assert line[1][-1] == "█"


@pytest.mark.slow
@pytest.mark.parametrize("limit", [3_000, 12_000, 60_000])
def test_markdown_gives_up_detail_before_names_and_keeps_each_kind_in_view(limit):
    one = failed(reason="é" * 2000)  # their runs keep them from looking alike
    jobs = (*(replace(one, id=f"gpt/t{n:03}/dev", run=str(n)) for n in range(500)), crashed(), passed())
    text = markdown.render(Report(jobs), limit)
    assert len(text.encode()) <= limit
    assert "502 jobs: 500 failed, 1 crashed, 1 passed" in text
    assert "### Crashed (1)\n\n**`gpt/crash/dev/h100`** rank 3 ran out of memory" in text
    named = len(set(re.findall(r"`gpt/t\d+/dev`", text)))
    assert named == 500 or f"{500 - named} more did not fit" in text
    assert named == 500 or limit < 60_000
    assert text.count("<details>") == text.count("</details>")


def test_a_failure_too_long_for_the_limit_keeps_its_name_and_reason():
    text = markdown.render(Report((crashed(notes=("word " * 2000,)),)), 3000)
    assert "- `gpt/crash/dev/h100` rank 3 ran out of memory" in text


def test_a_chat_message_stays_short():
    text = chat.render(Report(tuple(crashed(f"gpt/t{n}/dev", run=str(n)) for n in range(500))))
    assert len(text) < 4000
    assert text.endswith(f"```\nand {500 - text.count('CRASHED')} more")


def test_the_page_stays_small():
    assert len(render("html", Report((passed(repeats=5, steps=100),) * 20))) < 20 * 8000 + 60_000
