import random
import shutil

import pytest

from tests.makers import LOSS, MEMORY, TIME, curve, entry, flat, scaled, write_json
from tests.support import commit_all, git

BAND = {"runs": 3, "band": {"50": 0.001}}
SMALL, LARGE = "test_cases/gpt/a/golden_values_dev.json", "test_cases/gpt/b c/golden_values_dev.json"


@pytest.fixture
def diff(cli, root):
    write_json(SMALL, {LOSS: entry(flat(10), noise=BAND), TIME: entry(flat(1))})
    write_json(LARGE, {LOSS: entry(flat(10), noise=BAND), MEMORY: entry(flat(100))})
    commit_all(root)
    return lambda *options: cli("golden", "diff", *options)


def test_changes_are_shown_largest_first(diff):
    write_json(SMALL, {LOSS: entry(flat(10) | {31: 9.995}, noise=BAND), TIME: entry(flat(1) | {1: 50})})
    write_json(LARGE, {LOSS: entry(flat(10) | {7: 10.1, 9: 9.95}), MEMORY: entry(flat(80))})
    assert diff().out.splitlines() == [
        "2 goldens changed since HEAD, 1 for the worse",
        "",
        LARGE,
        "  metric                first at   largest    mean   old band",
        "  mem-allocated-bytes     step 1      -20%     20%   none       better",
        "  lm loss                 step 7       +1%   0.03%   OUTSIDE    worse; noise band 0.1% -> none",
        "",
        SMALL,
        "  metric    first at   largest     mean   old band",
        "  lm loss    step 31    -0.05%   0.001%   inside     better",
    ]


def test_json_names_the_step_of_the_largest_change(diff):
    write_json(SMALL, {LOSS: entry(flat(10) | {7: 10.1, 9: 9.5}), TIME: entry(flat(1))})
    ((metric,),) = [change["metrics"] for change in diff("--format", "json").json]
    assert (metric["first_changed"], metric["largest_at"]) == (7, 9)


def test_json_and_markdown_give_the_same_facts(diff):
    write_json(SMALL, {LOSS: entry(scaled(flat(10), 1.02), noise=BAND), TIME: entry(flat(1))})
    ((metric,),) = [change["metrics"] for change in diff("--format", "json").json]
    assert (metric["first_changed"], metric["inside_old_band"], metric["direction"]) == (1, False, "worse")
    assert (metric["largest"], metric["mean"]) == pytest.approx((0.02, 0.02))
    assert "| lm loss | step 1 | +2% | 2% | OUTSIDE | worse |" in diff("--format", "markdown").out


def test_a_file_that_was_only_reformatted_is_no_change(diff, root):
    (root / SMALL).write_text((root / SMALL).read_text().replace("\n", " "))
    assert (diff().code, diff().out) == (0, "No golden value changed since HEAD\n")


def test_whatever_weakens_a_golden_is_shown(diff, root):
    write_json(SMALL, {LOSS: entry(flat(10, 40), noise={"runs": 2, "band": {"50": 0.5}})})
    (root / LARGE).unlink()
    out = diff().out
    assert "same values; 10 of 50 steps dropped; noise band 0.1% -> 50%" in out
    assert "iteration-time   removed" in out
    assert f"{LARGE} (removed)" in out


def test_new_and_broken_files_are_named(diff, root):
    write_json("test_cases/new/golden_values_lts.json", {LOSS: entry(curve())})
    write_json("results/job/golden_values_lts.json", {LOSS: entry(curve())})
    (root / SMALL).write_text("{}")
    assert diff().out.splitlines()[2::2] == [
        f"{SMALL} (unreadable, the golden is empty)",
        "test_cases/new/golden_values_lts.json (added)",
    ]


def test_tokens_and_baselines_are_compared_too(diff, root):
    def write(token, speed):
        write_json("test_cases/i/golden_values_dev.json", {"0": {"generated_tokens": [1, token]}})
        part = {"batch_1": {"throughput_tok_per_sec": 100}}
        write_json(
            "test_cases/p/baseline_values.json",
            {"gb200": part, "h100": {"batch_1": {"throughput_tok_per_sec": speed}}},
        )

    write(2, 100)
    commit_all(root)
    write(3, 90)
    tokens, perf = diff("--format", "json").json
    assert (tokens["metrics"][0]["first_changed"], tokens["metrics"][0]["largest"]) == ("0", None)
    assert (perf["platform"], perf["metrics"][0]["direction"]) == ("h100", "worse")
    assert "request 0" in diff().out


def test_only_this_branchs_changes_count(diff, root):
    git(root, "branch", "work")
    write_json(LARGE, {LOSS: entry(flat(11))})
    commit_all(root)
    git(root, "switch", "-q", "work")
    write_json(SMALL, {LOSS: entry(flat(11))})
    commit_all(root)
    assert [change["file"] for change in diff("main", "--format", "json").json] == [SMALL]


def test_an_unknown_revision_is_bad_input(diff):
    assert (diff("nowhere").code, "knows no revision" in diff("nowhere").err) == (2, True)


def test_a_direction_that_the_largest_change_belies_is_explained_and_new_hardware_is_named(diff, root):
    write_json(SMALL, {TIME: entry(flat(1), origin={"hardware": "no GPU"})})
    commit_all(root)
    write_json(SMALL, {TIME: entry(flat(1.1) | {9: 0.5}, origin={"hardware": "NVIDIA H100"})})
    assert "worse, +10% overall; hardware no GPU -> NVIDIA H100" in diff().out


def test_a_new_and_more_specific_golden_is_held_against_the_one_that_it_replaces(diff):
    write_json(
        SMALL.replace("dev", "dev_dgx_h100"), {LOSS: entry(flat(20), noise=BAND), TIME: entry(flat(1))}
    )
    write_json(SMALL.replace("dev", "lts"), {LOSS: entry(flat(30))})
    text = diff().out
    assert "(added, compared with golden_values_dev.json" in text and "+100%" in text
    assert text.endswith("golden_values_lts.json (added)\n")


def test_a_memory_peak_and_a_change_outside_the_judged_steps_are_not_hidden(diff):
    write_json(SMALL, {LOSS: entry(flat(10), noise=BAND), TIME: entry(flat(1) | {1: 50})})
    write_json(LARGE, {LOSS: entry(flat(10), noise=BAND), MEMORY: entry(flat(99) | {9: 120})})
    text = diff().out
    assert "1 for the worse" in text and f"{SMALL} (only in values that are not judged)" in text


def test_a_band_that_widens_below_its_widest_part_is_shown(diff, root):
    write_json(SMALL, {LOSS: entry(flat(10), noise={"runs": 3, "band": {"10": 0.001, "50": 0.5}})})
    commit_all(root)
    write_json(SMALL, {LOSS: entry(flat(10), noise={"runs": 3, "band": {"50": 0.5}})})
    assert "noise band 0.1% -> 50% at step 10" in diff().out


def refresh(root, change):
    """Commits 12 goldens, and writes each anew with `change(number, values)`."""
    for is_new in (False, True):
        for number in range(12):
            values = change(number, curve()) if is_new else curve()
            write_json(f"test_cases/gpt/t{number}/golden_values_dev.json", {LOSS: entry(values)})
        if not is_new:
            commit_all(root)


def test_a_mass_refresh_fits_one_screen_with_the_real_changes_first(cli, root):
    def change(number, values):
        noise = random.Random(number)
        shift = {7: 1.002, 9: 0.97}.get(number, 1)
        return {step: value * shift * (1 + noise.gauss(0, 2e-5)) for step, value in values.items()}

    refresh(root, change)
    lines = cli("golden", "diff").out.splitlines()
    assert lines[0] == "12 goldens changed since HEAD, 1 for the worse" and len(lines) < 10
    assert "t9/" in lines[3] and "steadily below, typically by 3%" in lines[4] and "t7/" in lines[5]
    assert lines[7].startswith("10 changed by little")
    assert cli("golden", "diff", "--all").out.count("first at") == 12


def test_a_change_in_the_last_digits_is_not_for_the_worse(diff):
    write_json(SMALL, {LOSS: entry(scaled(flat(10), 1.000001), noise=BAND), TIME: entry(flat(1))})
    assert "worse" not in diff().out


def test_moving_a_golden_does_not_hide_a_change_to_it(cli, root):
    refresh(root, lambda number, values: values)
    for number in range(12):
        (root / f"test_cases/gpt/t{number}").rename(root / f"test_cases/gpt/t{number}_new")
    write_json("test_cases/gpt/t3/golden_values_dev.json", {LOSS: entry(flat(5))})
    git(root, "add", "test_cases/gpt/t3")
    git(root, "commit", "-qm", "other values")
    shutil.rmtree(root / "test_cases/gpt/t3")
    write_json("test_cases/gpt/t3_new/golden_values_dev.json", {LOSS: entry(flat(10))})
    text = cli("golden", "diff").out
    assert "compared with test_cases/gpt/t3/golden_values_dev.json" in text and "by 100%" in text
    assert "11 moved, with the same values" in text
