"""The command line against a real Kubernetes control plane, whose kubelet is a stand-in."""

import json
import shutil
import signal

import pytest

from tests.clusters.harness import Bash, Launcher, causes, until
from tests.support import commit_all

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("kubernetes")]

KUBERNETES = "type: kubernetes"
IMAGE = "--container-image=trainer:1"
FIRST_HOLDS = '[ "$attempt" != 1 ] || hold; train'


def settled(kubernetes):
    """Waits until no Job, pod or Service is left, and counts the Jobs that were made."""
    until(lambda: not kubernetes.queue())
    return len([call for call in kubernetes.calls("kubectl") if " create " in call])


def pod_names(kubernetes):
    return sorted(pod["metadata"]["name"] for pod in kubernetes.get("pods"))


def test_with_no_shared_volume_results_come_back_through_the_log(kubernetes, project):
    body = 'head -c 300000 /dev/urandom > "$OUTPUT_PATH/blob-$CI_GEN_TASK"; printf "at $MASTER_ADDR"; train'
    project.write(KUBERNETES, body, "nodes: 2").launch(IMAGE).exits(0)
    (attempt,) = project.result["attempts"]
    assert (project.result["compared"], len(attempt["nodes"])) == (True, 2)
    assert [blob.stat().st_size for blob in project.folder.rglob("blob-*")] == [300000, 300000]
    assert f"1: at {attempt['name']}-0.{attempt['name']}\n" in project.log()
    assert len(project.log()) < 1000
    assert settled(kubernetes) == 1


def test_an_image_with_another_version_of_the_code_does_not_pass(kubernetes, project, tmp_path):
    project.write(KUBERNETES)
    kubernetes.add_image("trainer:old", shutil.copytree(project.root, tmp_path / "old"))
    project.write(KUBERNETES, "log 1 2; row 3 70")
    project.launch("--container-image=trainer:old").exits(3)
    assert "the image's train.sh differs from the code under test" in project.result["reason"]

    model_config = project.root / "test_cases/toy/tiny/model_config.yaml"
    model_config.write_text(model_config.read_text().replace("{TRACES", "{CI_GEN_TEST_INSTALLED: 1, TRACES"))
    project.launch("--container-image=trainer:old").exits(0)
    assert settled(kubernetes) == 2


def test_pods_that_write_to_the_same_name_lose_nothing(kubernetes, project):
    body = 'echo $CI_GEN_TASK > "$OUTPUT_PATH/note"; train; [ $CI_GEN_TASK = 0 ] || { log 1 2; row 3 70; }'
    launch = project.write(KUBERNETES, body, "nodes: 2").launch(IMAGE).exits(1)
    notes = {file.name: file.read_text() for file in project.folder.rglob("note*")}
    assert notes == {"note": "0\n", "note.task-1": "1\n"}
    assert "several values at step 3" in launch.text


def test_with_a_shared_volume_the_job_runs_in_the_workdir(kubernetes, project, tmp_path):
    shared = tmp_path / "shared"
    volume = f"{{name: work, mountPath: {shared}, hostPath: {{path: {shared}}}}}"
    project.write(f"{KUBERNETES}, workdir: {shared}, volumes: [{volume}]", "pwd; train", "nodes: 2")
    project.launch(IMAGE).exits(0).wait_for(f"1: {shared}/")
    assert project.result["compared"]
    assert settled(kubernetes) == 1


@pytest.mark.exhaustive
def test_against_needs_a_shared_volume_and_then_runs_both_sides(kubernetes, project, tmp_path):
    shared = tmp_path / "shared"
    volume = f"{{name: work, mountPath: {shared}, hostPath: {{path: {shared}}}}}"
    settings = f"{KUBERNETES}, workdir: {shared}, volumes: [{volume}]"
    commit_all(project.write(settings, "log 1 2; row 3 50").root)
    project.write(settings, "log 1 2; row 3 50 # the same").launch(IMAGE, "--against=main").exits(0)
    project.write(settings).launch(IMAGE, "--against=main").exits(1).wait_for("at step 3")
    project.write(KUBERNETES).launch(IMAGE, "--against=main").exits(2).wait_for("workdir")
    assert settled(kubernetes) == 2


def test_an_evicted_job_is_run_again_and_keeps_its_log(kubernetes, project):
    launch = project.write(KUBERNETES, FIRST_HOLDS, "nodes: 2").launch(IMAGE)
    launch.wait_for("holding 1.0").wait_for("holding 1.1")
    kubernetes.evict(pod_names(kubernetes)[1])
    launch.exits(0)
    assert project.outcome == ["passed", "preemption", "completed"]
    assert "1: holding 1.1" in project.log(1)
    assert settled(kubernetes) == 2


def test_a_pod_that_its_node_threw_out_is_retried_on_another_node(kubernetes, project):
    launch = project.write(KUBERNETES, FIRST_HOLDS).launch(IMAGE).wait_for("holding")
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    patch = json.dumps({"status": {"phase": "Failed", "conditions": [condition]}})
    kubernetes.run(
        "kubectl", "patch", "pod", pod_names(kubernetes)[0], "--subresource=status", f"--patch={patch}"
    )
    launch.wait_for("retry 1 of 2").exits(0)
    first, second = project.result["attempts"]
    assert (first["cause"], first["suspect_nodes"]) == ("node_failure", first["nodes"])
    assert second["nodes"] != first["nodes"]


@pytest.mark.exhaustive
def test_the_time_limit_ends_the_job_and_what_it_finished_is_still_judged(kubernetes, project):
    project.write(KUBERNETES, '[ "$REPEAT" = 1 ] || hold; train')
    project.launch(IMAGE, "--n-repeat=2", "--time-limit=5").exits(3)
    assert project.outcome == ["crashed", "time_limit"]
    assert len(project.result["verdicts"]) == 1
    assert settled(kubernetes) == 1


def test_the_log_survives_the_jobs_own_deadline(kubernetes, project):
    launch = project.write(KUBERNETES, "hold").launch(IMAGE).wait_for("holding")
    name = kubernetes.get("jobs")[0]["metadata"]["name"]
    kubernetes.run("kubectl", "patch", "job", name, '--patch={"spec": {"activeDeadlineSeconds": 1}}')
    launch.exits(3)
    assert project.outcome == ["crashed", "time_limit"]
    assert "holding" in project.log()
    assert settled(kubernetes) == 1


def test_one_failed_rank_fails_the_job_and_the_others_log_is_kept(kubernetes, project):
    body = 'hold; [ "$CI_GEN_TASK" = 1 ] || sleep 600; echo "ValueError: bad shape"; exit 7'
    launch = project.write(KUBERNETES, body, "nodes: 2").launch(IMAGE).wait_for("holding 1.0")
    project.go()
    launch.exits(3)
    assert project.outcome == ["crashed", "application_error"]
    assert "code 7 in task 1" in project.result["reason"]
    assert "0: holding 1.0" in project.log()
    assert settled(kubernetes) == 1


@pytest.mark.parametrize(
    ("settings", "image", "reason"),
    [
        ("gpu_resource: amd.com/gpu", IMAGE, "a pod needs 8 of amd.com/gpu, and the largest node has 0"),
        ("node_selector: {gpu: b200}", IMAGE, "no node matches 'node_selector'"),
        ("priority_class: nope", IMAGE, "no PriorityClass with name nope"),
        ("retries: 2", "--container-image=typo:1", "ErrImagePull: typo:1: not found"),
        ("pod_spec: {hostNetwrk: true}", IMAGE, 'unknown field "spec.template.spec.hostNetwrk"'),
    ],
)
def test_a_job_that_can_never_start_fails_with_the_reason(kubernetes, project, settings, image, reason):
    project.write(f"{KUBERNETES}, {settings}").launch(image).exits(2).wait_for(reason)
    assert settled(kubernetes) == 1


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ("pod_spec: {hostNetwork: true}", 0, "the API server takes it"),
        ("pod_spec: {hostNetwrk: true}", 2, "unknown field"),
        ("node_selector: {gpu: b200}", 2, "no node matches"),
    ],
)
def test_doctor_has_the_request_judged_and_makes_nothing(kubernetes, project, settings, code, words):
    project.write(f"{KUBERNETES}, {settings}", spec="image: 'trainer:1'")
    project.start("doctor").exits(code).wait_for(words)
    assert not kubernetes.queue()


def test_a_job_that_finds_no_free_node_waits_until_its_patience_ends(kubernetes, project):
    project.write(
        f"{KUBERNETES}, node_selector: {{gpu: a100}}, queue_timeout: 3, retries: 0", "hold", "nodes: 3"
    )
    project.launch(IMAGE).exits(75)
    assert project.outcome == ["cluster_fault", "queue_timeout"]
    assert settled(kubernetes) == 1


def test_sigterm_deletes_the_job(kubernetes, project):
    project.write(KUBERNETES, "hold").launch(IMAGE).wait_for("holding").signal(signal.SIGTERM).exits(143)
    assert project.outcome == ["cancelled", "cancelled"]
    assert settled(kubernetes) == 1


def test_cancel_deletes_the_job_of_a_killed_launcher(kubernetes, project):
    project.write(KUBERNETES, "hold").launch(IMAGE).wait_for("holding").kill()
    assert kubernetes.queue()
    project.start("cancel").exits(0)
    assert settled(kubernetes) == 1


@pytest.mark.exhaustive
def test_a_launcher_that_is_started_again_gets_the_results_of_a_job_that_ended_meanwhile(kubernetes, project):
    project.write(KUBERNETES, "hold; train").launch(IMAGE).wait_for("holding").kill()
    project.go()
    kubernetes.run("kubectl", "wait", "jobs", "--all", "--for=condition=Complete", "--timeout=120s")
    project.launch(IMAGE).exits(0)
    assert (project.outcome, project.starts, settled(kubernetes)) == (["passed", "completed"], 1, 1)


def test_a_log_whose_connection_keeps_breaking_has_each_line_once(kubernetes, root):
    (kubernetes.folder / "drop-logs").touch()
    workload = Bash('for n in {1..30}; do echo $n; sleep 0.1; done; echo x > "$OUT/file"', image="trainer:1")
    launcher = Launcher(root, workload, "{type: kubernetes, poll_interval: 0.2}")
    try:
        assert causes(launcher.run()) == ["completed"]
    finally:
        (kubernetes.folder / "drop-logs").unlink()
    assert launcher.shown.split() == [str(number) for number in range(1, 31)]
    assert workload.reviewed[0][1] == {"file": "x\n"}


def test_a_secret_is_passed_by_reference_and_a_missing_one_is_named(kubernetes, project):
    project.write(f"{KUBERNETES}, secrets: [TOKEN]", 'echo "token $TOKEN has ${#TOKEN} letters"; train')
    project.launch(IMAGE).exits(2).wait_for("the Secret 'ci-gen' has no key TOKEN")
    kubernetes.run("kubectl", "create", "secret", "generic", "ci-gen", "--from-literal=TOKEN=hunter2-hunter3")
    launch = project.launch(IMAGE).exits(0).wait_for("has 15 letters")
    files = [path.read_text() for path in project.root.rglob("*") if path.is_file()]
    assert not any("hunter" in text for text in (*files, launch.text))


def test_any_job_id_and_every_setting_give_a_job_that_the_api_server_takes(kubernetes, root):
    settings = """
        type: kubernetes
        poll_interval: 0.2
        namespace: default
        queue: team-a
        labels: {cost-centre: 1e3, urgent: true}
        annotations: {note: y}
        node_selector: {gpu: h100}
        tolerations: [{key: gpu, operator: Exists, effect: NoExecute, tolerationSeconds: 60}]
        resources: {requests: {cpu: 0.5, memory: 1Gi}}
        image_pull_secrets: registry
        volumes: [{name: data, mountPath: /data, readOnly: true, emptyDir: {}}]
        artifact_volume: data
        pod_spec: {hostIPC: True}
    """
    body = """
        A=b; echo "$(echo x) $(CI_GEN_NODE 2>/dev/null)$A" '$$ $(MASTER_PORT)'
        until [ -e go ]; do sleep 0.1; done
    """
    job_id = "GPT_3.5/dependabot/pip/" + "a_very-long.name/" * 10
    workload = Bash(body, job_id, nodes=2, gpus=1, image="trainer:1", artifacts={"/corpus": "text/shard00"})
    launcher = Launcher(root, workload, settings, run="dependabot/npm_and_yarn/" + "x" * 65).start()
    launcher.wait_for("x b $$ $(MASTER_PORT)\n")
    job, service = kubernetes.get("jobs")[0], kubernetes.get("services")[0]
    pod = job["spec"]["template"]["spec"]
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team-a"
    assert (service["spec"]["clusterIP"], pod["subdomain"]) == ("None", service["metadata"]["name"])
    assert service["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
    assert pod["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert {"name": "data", "mountPath": "/corpus", "subPath": "text/shard00"} in pod["containers"][0][
        "volumeMounts"
    ]
    (root / "go").touch()
    assert launcher.finish()[0].nodes in (("h1",), ("h2",), ("h1", "h2"))
