"""What leaves a job as a CI artifact holds no secret and no link out, and a job gets no token of ci-gen's."""

import bz2
import gzip
import lzma
import os
import subprocess
import zipfile

import pytest
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from ci_gen.metrics.read import read_measurements
from ci_gen.runscript.render import shipped_text
from ci_gen.submit.collect import remove_secrets
from ci_gen.submit.secrets import Secrets
from tests.projects import make_project
from tests.support import write_files

SECRET = 'made/up"0123456789'
SPEC = "command: bash train.sh\nsecrets: [KEY]"


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("config", ["", "clusters: {local: {type: local, workdir: ../work}}"])
def test_a_secret_that_the_trainer_saves_is_removed(root, cli, monkeypatch, config):
    monkeypatch.setenv("KEY", SECRET)
    monkeypatch.setenv(
        "AT_END", 'mkdir "$OUTPUT_PATH/.hydra"; echo "token: $KEY" > "$OUTPUT_PATH/.hydra/config"'
    )
    make_project(root, spec=SPEC, config=config)
    assert cli("launch").code == 0
    assert next(root.glob("results/**/.hydra/config")).read_text() == "token: ***\n"
    assert SECRET.encode() not in all_bytes(root / "results")


def test_an_inherited_token_is_removed_although_nobody_declared_it(root, cli, monkeypatch):
    token = "glcbt-made-up-0123456789"
    monkeypatch.setenv("CI_JOB_TOKEN", token)
    monkeypatch.setenv("PAD_TOKEN", "<padding>")
    monkeypatch.setenv("AT_END", 'env | tee "$OUTPUT_PATH/env.txt"')
    make_project(root)
    outcome = cli("launch")
    assert outcome.code == 0 and token not in outcome.text
    assert token.encode() not in all_bytes(root / "results")
    saved = next(root.glob("results/**/env.txt")).read_text()
    assert "CI_JOB_TOKEN=***\n" in saved and "PAD_TOKEN=<padding>\n" in saved


@pytest.mark.parametrize("module", [bz2, lzma])
def test_it_is_found_in_other_kinds_of_compressed_file(tmp_path, module):
    (tmp_path / "log").write_bytes(module.compress(SECRET.encode() * 9))
    (tmp_path / "harmless").write_bytes(module.compress(b"harmless"))
    remove_secrets(tmp_path, Secrets([SECRET]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["harmless", "log.removed"]


def test_it_is_removed_in_other_spellings_from_binary_files_and_with_its_archives(tmp_path):
    folder, own = tmp_path / "output", tmp_path / "own.txt"
    write_files(
        folder, {"a.json": '{"key": "made/up\\"0123456789"}', "url.txt": "?key=made%2Fup%220123456789"}
    )
    (folder / "state.pt").write_bytes(b"\0" + SECRET.encode() + b"\1")
    (folder / "log.gz").write_bytes(gzip.compress(SECRET.encode() * 9))
    (folder / "harmless.gz").write_bytes(gzip.compress(b"harmless"))
    with zipfile.ZipFile(folder / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config", SECRET * 9)
    own.write_text(SECRET)
    os.link(own, folder / "linked.txt")
    remove_secrets(folder, Secrets([SECRET]))
    assert b"0123456789" not in all_bytes(folder) and own.read_text() == SECRET
    assert (folder / "state.pt").read_bytes() == b"\0" + b"*" * len(SECRET) + b"\1"
    assert sorted(path.name for path in folder.glob("*.[gz]*")) == [
        "all.zip.removed",
        "harmless.gz",
        "log.gz.removed",
    ]


def test_an_event_file_that_held_a_secret_can_still_be_read(tmp_path):
    writer = EventFileWriter(str(tmp_path))
    for tag in (f"text/{SECRET}", "loss"):
        summary = summary_pb2.Summary(value=[summary_pb2.Summary.Value(tag=tag, simple_value=2)])
        writer.add_event(event_pb2.Event(step=1, summary=summary))
    writer.close()
    remove_secrets(tmp_path, Secrets([SECRET]))
    assert SECRET.encode() not in all_bytes(tmp_path)
    assert read_measurements(tmp_path).series["loss"].values == {1: 2}


def test_no_link_leads_out_of_the_results(root, cli, monkeypatch, tmp_path):
    write_files(tmp_path, {"private/key": "private"})
    links = f'ln -s {tmp_path}/private {tmp_path}/private/key . && ln -s "$PWD/metrics.jsonl" latest'
    monkeypatch.setenv("AT_END", f'cd "$OUTPUT_PATH" && {links}')
    make_project(root)
    assert cli("launch").code == 0
    left = [path for path in root.glob("results/*/attempt-1/**/*") if path.is_symlink()]
    assert [(path.name, os.readlink(path)) for path in left] == [("latest", "metrics.jsonl")]
    assert (tmp_path / "private/key").exists()


def test_a_job_gets_one_of_ci_gens_tokens_only_as_a_secret(root, cli, monkeypatch):
    for name in (
        "CI_GEN_GITLAB_TOKEN",
        "CI_GEN_HISTORY_TOKEN",
        "CI_GEN_WEBHOOK_URL",
        "GITHUB_TOKEN",
        "GH_TOKEN",
    ):
        monkeypatch.setenv(name, "made-up-token")
    monkeypatch.setenv("AT_END", "env | grep -e =made-up-token$ -e ^WANDB_ | cut -d= -f1 > inherited")
    make_project(root, spec="command: bash train.sh\nsecrets: [GH_TOKEN]")
    assert cli("launch").code == 0 and (root / "inherited").read_text() == "GH_TOKEN\n"


@pytest.mark.parametrize("has_perl", [True, False])
def test_the_log_hides_a_secret_that_comes_in_pieces(tmp_path, has_perl):
    library = shipped_text("library.sh")
    functions = library[library.index("# Copies its input") : library.index("# ci_gen_run NAME")]
    pieces = 'printf "a $KEY b\\n${KEY:0:4}"; sleep 0.1; printf "${KEY:4} ${KEY:0:3}"'
    script = f"{functions}\n{'' if has_perl else 'type() { false; }'}\nci_gen_secrets=(KEY)\n({pieces}) | ci_gen_log log"
    done = subprocess.run(
        ["bash", "-c", script], env={**os.environ, "KEY": "a.*b/cd"}, cwd=tmp_path, capture_output=True
    )
    assert done.stdout == (tmp_path / "log").read_bytes() == b"a *** b\n*** a.*"
