import pytest

from ci_gen.base.errors import InputError
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.project import load_project
from ci_gen.plan.same_as import reference_of
from tests.support import write_files


def resolve(root, rows, **model_configs):
    """Each job's reference and whether it needs a golden, by the job's id less what all share."""
    spec = "spec: {model: m, command: x, environment: dev, platforms: cpu, scope: mr}\nproducts:\n"
    files = {f"test_cases/m/{name}/model_config.yaml": text for name, text in model_configs.items()}
    write_files(root, files | {"recipes/m.yaml": spec + "".join(f"- {{{row}}}\n" for row in rows)})
    project = load_project(root)
    cases = CaseLoader(project.config)
    return {
        job.id.replace("/dev/cpu", "")[2:]: (reference_of(job, project, cases), cases.of(job).needs_golden)
        for job in project.jobs
    }


def test_the_reference_may_be_in_another_scope_and_have_other_ranks(root):
    rows = ["test_case: two, tasks_per_node: 2", "test_case: one, scope: [nightly, weekly]"]
    found = resolve(root, rows, one="", two="SAME_AS: {test_case: one}")
    reference, needs_golden = found["two"]
    assert (reference.id, reference.tasks, needs_golden) == ("m/one/dev/cpu", 1, False)
    assert found["one"] == (None, True)


def test_the_row_of_the_same_scope_comes_first(root):
    rows = ["test_case: one, scope: nightly, nodes: 4", "test_case: [one, two]"]
    assert resolve(root, rows, one="", two="SAME_AS: {test_case: one}")["two"][0].nodes == 1


@pytest.mark.parametrize("axis", ["tp", "tasks_per_node"])
def test_a_reference_that_shares_the_model_config_is_judged_as_usual(root, axis):
    found = resolve(root, [f"test_case: t, {axis}: [1, 2], fp: [a, b]"], t=f"SAME_AS: {{{axis}: 1}}")
    assert found[f"t/fp=b/{axis}=1"] == (None, True)
    assert found[f"t/fp=b/{axis}=2"][0].id == f"m/t/dev/cpu/fp=b/{axis}=1"


@pytest.mark.parametrize(("axis", "value"), [("tp", "null"), ("nodes", "1")])
def test_the_reference_may_lack_an_axis(root, axis, value):
    rows = [f"test_case: two, {axis}: [2, 4]", "test_case: one"]
    found = resolve(root, rows, one="", two=f"SAME_AS: {{test_case: one, {axis}: {value}}}")
    assert found[f"two/{axis}=4"][0].id == "m/one/dev/cpu"


@pytest.mark.parametrize(
    ("rows", "same_as", "words"),
    [
        (["test_case: one"], "test_case: onee", "Did you mean 'one'?"),
        (["test_case: one"], "testcase: one", "Did you mean 'test_case'?"),
        (["test_case: one"], "scope: nightly", "no part of a job's id"),
        (["test_case: one, tp: 1"], "test_case: one", "Did you mean 'm/one/dev/cpu/tp=1'?"),
        (["test_case: one, requires: gpus > 0"], "test_case: one", "which is skipped"),
        (["test_case: one, scope: a", "test_case: one, scope: b, nodes: 2"], "test_case: one", "that differ"),
        (["test_case: back"], "test_case: back", "m/two/dev/cpu -> m/back/dev/cpu -> m/two/dev/cpu"),
    ],
)
def test_a_bad_reference_is_an_error_with_its_line(root, rows, same_as, words):
    texts = {"two": f"MODE: rl\nSAME_AS: {{{same_as}}}", "back": "MODE: rl\nSAME_AS: {test_case: two}"}
    with pytest.raises(InputError, match=r"model_config.yaml:2: ") as error:
        resolve(root, ["test_case: two", *rows], one="", **texts)
    assert words in str(error.value)
