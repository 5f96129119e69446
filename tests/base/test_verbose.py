import logging
import re
import threading

import pytest

from ci_gen.base import process, verbose
from ci_gen.base.errors import InputError
from ci_gen.base.verbose import hide_in_log, verbose_logging
from ci_gen.submit.secrets import OWN_TOKENS, Secrets
from tests.projects import make_project

logger = logging.getLogger("ci_gen.example")
PATH = {"PATH": "/usr/bin:/bin"}


@pytest.fixture(autouse=True)
def no_earlier_secrets(monkeypatch):
    monkeypatch.setattr(verbose, "_hidden_texts", set())


@pytest.fixture
def logged(capsys):
    def log(message, *arguments):
        with verbose_logging():
            logger.debug(message, *arguments)
        (line,) = capsys.readouterr().err.splitlines()
        return line.partition("example: ")[2]

    return log


def test_records_are_printed_only_within_the_context(capsys):
    logger.debug("before")
    with verbose_logging():
        logger.debug("two\nlines of %s", "text")
    logger.debug("after")
    process.call(["true"], timeout=10)
    printed = capsys.readouterr()
    assert re.fullmatch(r"\[ +\d+\.\d{3}s\] example: two\\nlines of text\n", printed.err)
    assert printed.out == ""


def test_commands_are_logged_with_their_end_and_without_variables_or_input(capsys):
    stop, env = threading.Event(), {**PATH, "PLAIN": "in-a-variable"}
    with verbose_logging():
        process.call(["sh", "-c", "cat; exit 3"], timeout=10, env=env, stdin="in-the-input")
        process.run_stoppable(["cat"], env=env, timeout=10, stop=stop, stdin=b"in-the-input")
        process.call_until_stopped(["env"], stop=stop, cwd=None, env=env)
        process.start(["false"]).wait()
        process.call(["sleep", "9"], timeout=0.01)
        process.run_stoppable(["sleep", "9"], env=env, timeout=0.01, stop=stop)
        with pytest.raises(InputError):
            process.start(["no-such-program"])
    events = re.findall(r"base.process: #\d+ (.*?)(?: after [\d.]+ s)?\n", capsys.readouterr().err)
    assert events == [
        "running sh -c 'cat; exit 3'",
        "sh exited with code 3",
        "running cat",
        "cat exited with code 0",
        "running env",
        "env exited with code 0",
        "running false",
        "false exited with code 1",
        "running sleep 9",
        "sleep timed out and was killed",
        "running sleep 9",
        "sleep gave no answer",
        "sleep was ended by signal 9",
        "running no-such-program",
        "no-such-program could not be started",
    ]


@pytest.mark.parametrize("value", ["QZX", 'QZX\'s "QZX" \\ QZX', "{\n QZX-first-line\nQZX-second-line\n}\n"])
def test_a_declared_secret_is_hidden_however_it_is_quoted(capsys, value):
    with verbose_logging():
        Secrets.of({"HARMLESS_NAME": value}, ["HARMLESS_NAME"])
        process.call(["true", value, f"--flag={value}"], timeout=10)
        logger.debug("%r and %s", value, max(value.splitlines(), key=len))
    printed = capsys.readouterr().err
    assert printed.count("***") == 4 and "QZX" not in printed


@pytest.mark.parametrize(
    "name", [*OWN_TOKENS, "CI_JOB_TOKEN", "WANDB_API_KEY", "PGPASSWORD", "MYSQL_PWD", "GH_PAT", "npm_auth"]
)
def test_a_variable_with_a_secret_name_is_hidden(monkeypatch, logged, name):
    monkeypatch.setenv(name, "QZX-value\n")
    assert logged("got %s.", "QZX-value") == "got ***."


@pytest.mark.parametrize("name, value", [("PWD", "/work"), ("TOKENIZER_PATH", "/work"), ("USE_AUTH", "1")])
def test_other_variables_are_not_hidden(monkeypatch, logged, name, value):
    monkeypatch.setenv(name, value)
    assert logged("in /work, 1 job") == "in /work, 1 job"


def test_the_path_of_a_webhook_address_is_hidden_on_its_own(monkeypatch, logged):
    monkeypatch.setenv("CI_GEN_WEBHOOK_URL", "https://chat.example/services/QZX")
    assert logged("POST /services/QZX") == "POST /***"


@pytest.mark.parametrize(
    "text, expected",
    [
        ("git fetch https://me:p@ss@git.example/a.git", "git fetch https://***@git.example/a.git"),
        ("GET https://git.example/a?private_token=QZX", "GET https://git.example/a?private_token=***"),
        ("xpk --env=HF_TOKEN=QZX --zone=a", "xpk --env=HF_TOKEN=*** --zone=a"),
        ("kubectl --token QZX get", "kubectl --token *** get"),
        ("env 'DB_PASSWORD=QZX QZX' true", "env 'DB_PASSWORD=***' true"),
        ("login --password 'QZX QZX' now", "login --password *** now"),
    ],
)
def test_logins_and_secret_settings_are_hidden_without_being_known(logged, text, expected):
    assert logged(text) == expected


def test_a_long_line_is_shortened_after_its_secrets_are_hidden(logged):
    hide_in_log(["QZX" * 10, ""])
    assert logged("." * 990 + "QZX" * 10 + "-" * 50) == "." * 990 + "***-------..."


def test_a_wrong_call_does_not_print_its_arguments(logged):
    assert logged("%d jobs", "QZX") == "%d jobs"


def test_records_do_not_reach_other_handlers(logged):
    seen = []
    handler = logging.Handler()
    handler.emit = seen.append
    logging.getLogger().addHandler(handler)
    try:
        assert logged("text") == "text"
    finally:
        logging.getLogger().removeHandler(handler)
    assert seen == []


def test_a_verbose_launch_shows_its_steps_and_no_secret(root, cli, monkeypatch):
    monkeypatch.setenv("HARMLESS_NAME", "QZX-declared")
    monkeypatch.setenv("CI_GEN_GITLAB_TOKEN", "QZX-own")
    monkeypatch.setenv("AT_END", 'echo "RuntimeError: $HARMLESS_NAME"; exit 1')
    make_project(root, spec="command: bash train.sh\nsecrets: [HARMLESS_NAME]")
    outcome = cli("-v", "launch")
    assert outcome.code == 3 and "QZX" not in outcome.text
    assert "running git " in outcome.err and "attempt 1 is judged as " in outcome.err
