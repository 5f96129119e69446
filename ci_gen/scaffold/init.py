"""Plans the files of `ci-gen init`: a config, the first tests, and a pipeline. It overwrites nothing."""

from __future__ import annotations

import importlib.metadata
import json
import logging
import os
import re
import shlex
import textwrap
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ci_gen import __version__
from ci_gen.base.errors import shown
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.scalars import as_list
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.pipelines import commands
from ci_gen.pipelines.gitlab_keywords import with_gitlab_types
from ci_gen.pipelines.project_paths import ProjectPaths, project_paths_of, repository_top
from ci_gen.pipelines.settings import github_runners
from ci_gen.pipelines.yaml_text import yaml_scalar, yaml_text
from ci_gen.plan.config import CONFIG_NAMES, Config, load_config
from ci_gen.plan.extends import Templates
from ci_gen.scaffold.gitlab_include import GitLabCiFile, read_gitlab_ci_file

logger = logging.getLogger(__name__)

_TEMPLATES = Path(__file__).with_name("templates")
# Each folder in here holds the first tests for one trainer, and is laid out like a project.
_STARTERS = Path(__file__).with_name("starts")
_EXAMPLE_STARTER = "example"
TRAINERS = sorted(path.name for path in _STARTERS.iterdir() if path.name != _EXAMPLE_STARTER)

_PROJECT_FOLDERS = ("recipes", "test_cases", "templates", "results")
_GITLAB_MAIN_FILE = ".gitlab-ci.yml"
# A 'workflow' in a later include, or in .gitlab-ci.yml itself, takes this one's place.
_GITLAB_WORKFLOW = """
# The tests run in merge request pipelines, and GitLab then lets only those block a merge. Without this,
# your jobs that have no 'rules' would stay out of them, and could fail unnoticed.
workflow:
  rules:
    - when: always
"""
_GITLAB_INCLUDED_FILE = ".gitlab/ci-gen.yml"
_GITHUB_WORKFLOW_FILE = ".github/workflows/ci-gen.yml"
_CI_IMAGE = "python:3.12"
_CI_VENV = ".ci-gen"
_ACCELERATORS_WITH_OPTION = ("a100", "h100")  # `generate` has --a100-cluster and --h100-cluster.
_PLACEHOLDER = re.compile(r"(?P<indent>^ +)?@(?P<name>[a-z_]+)@", re.MULTILINE)


@dataclass(frozen=True)
class Scaffold:
    """What `ci-gen init` will do. All of it is worked out before anything is written."""

    new: dict[Path, str] = field(default_factory=dict)  # the files to create, with their text
    edited: dict[Path, bytes] = field(default_factory=dict)  # the files to change, with their new content
    kept: list[Path] = field(default_factory=list)  # the files that exist and stay as they are
    notes: list[str] = field(default_factory=list)  # advice for the user
    has_new_tests: bool = False

    def add(self, path: Path, text: str) -> None:
        """Plan to create a file, unless it exists already."""
        if os.path.lexists(path):
            self.kept.append(path)
        else:
            self.new[path] = text

    def write(self) -> None:
        """Write the new and the edited files."""
        # The config marks a project as set up, so it comes last: after a failure, init can be run again.
        for path in sorted(self.new, key=lambda path: path.name in CONFIG_NAMES):
            write_atomic(path, self.new[path])
        for path, content in self.edited.items():
            write_atomic(path.resolve(), content)


def plan_scaffold(
    start: Path, service: str | None, install: tuple[str, ...], trainer: str | None = None
) -> Scaffold:
    """Work out which files the project at or above the folder `start` needs, without writing any.

    `service` is "gitlab", "github", or None to choose by the repository's files.
    `install` has the shell lines that install ci-gen in a CI job.
    `trainer` chooses the first tests. Without one, only a new project gets a test: the example.
    """
    config = load_config(start)
    top = repository_top(config.root)
    scaffold = Scaffold(has_new_tests=bool(trainer) or config.file is None)

    if config.file:
        scaffold.kept.append(config.file)
        if trainer:
            _add_starter_tests(scaffold, trainer, config)
    elif trainer:
        config = _add_config(scaffold, config, install, platform="local")
        _add_starter_tests(scaffold, trainer, config)
    else:
        config = _add_config(scaffold, config, install, platform="cpu")
        _add_starter_tests(scaffold, _EXAMPLE_STARTER, config)

    paths = project_paths_of(config)
    if not service:
        service = _detect_service(top)
    if service == "github":
        scaffold.add(top / _GITHUB_WORKFLOW_FILE, github_workflow(config, paths))
    else:
        _add_gitlab_files(scaffold, config, paths, top)

    if not config.install_lines:
        scaffold.notes.append(
            "CI jobs expect ci-gen on their PATH. If it is not there, set 'install' in ci-gen.yaml, "
            "and put the same lines in the pipeline's first job."
        )
    return scaffold


def _detect_service(top: Path) -> str:
    """Return which CI service a repository seems to use. The default is GitLab."""
    if (top / ".github").is_dir() and not (top / _GITLAB_MAIN_FILE).exists():
        logger.debug("chose GitHub, since the repository has .github/ and no %s", _GITLAB_MAIN_FILE)
        return "github"
    logger.debug("chose GitLab, since the repository has %s or lacks .github/", _GITLAB_MAIN_FILE)
    return "gitlab"


def _add_config(scaffold: Scaffold, defaults: Config, install: tuple[str, ...], platform: str) -> Config:
    """Plan a new ci-gen.yaml, and return the config as it will be once that is written.

    If the repository already uses the name of one of a project's folders, they all go under ci-gen/.
    """
    root = defaults.root
    prefix = ""
    folder_settings = ""
    existing_folders = [name for name in _PROJECT_FOLDERS if os.path.lexists(root / name)]
    if existing_folders:
        prefix = "ci-gen/"
        folder_settings = "".join(f"{name}: {prefix}{name}\n" for name in _PROJECT_FOLDERS)
        scaffold.notes.append(
            f"{existing_folders[0]}/ was there already, so the example is under {prefix}. "
            "ci-gen.yaml names the folders."
        )

    install_settings: dict[str, Any] = {"install": list(install)}
    if install:
        install_settings["gitlab"] = {"image": _CI_IMAGE}

    text = _render(
        _TEMPLATES / "config.yaml",
        platform=platform,
        folders=folder_settings,
        install=yaml_text(install_settings).rstrip(),
    )
    scaffold.add(root / CONFIG_NAMES[0], text.lstrip())
    _ignore_results(scaffold, root, f"{prefix}results")
    return replace(
        defaults,
        document=parse_yaml(text, CONFIG_NAMES[0]),
        recipes=(root / f"{prefix}recipes",),
        test_cases=(root / f"{prefix}test_cases",),
        templates=Templates([root / f"{prefix}templates"]),
        results=root / f"{prefix}results",
    )


def _ignore_results(scaffold: Scaffold, root: Path, results_folder: str) -> None:
    """Plan a .gitignore for the results folder. If there is one that lacks it, only add a note."""
    gitignore = root / ".gitignore"
    if not gitignore.exists():
        scaffold.add(gitignore, f"/{results_folder}/\n")
        return
    ignoring_line = rf"^/?({results_folder}|results)/?$"
    if not re.search(ignoring_line, read_text(gitignore), re.MULTILINE):
        scaffold.notes.append(f"Add /{results_folder}/ to .gitignore.")


def _add_starter_tests(scaffold: Scaffold, starter_name: str, config: Config) -> None:
    """Plan a copy of a starter's recipes, test cases and templates in the project's own folders."""
    target_folders = {
        "recipes": config.recipes[0],
        "test_cases": config.test_cases[0],
        "templates": config.templates.folders[0],
    }
    test_cases = shlex.quote(os.path.relpath(config.test_cases[0], config.root))
    platforms = list(config.document.get("platforms") or ["local"])
    platform = yaml_scalar(platforms[0])

    starter = _STARTERS / starter_name
    for source in sorted(starter.rglob("*")):
        if not source.is_file():
            continue
        folder, *parts = source.relative_to(starter).parts
        name = "/".join(parts).removesuffix(".txt")  # Python scripts are packaged as .py.txt.
        text = _render(source, test_cases=test_cases, platform=platform)
        scaffold.add(target_folders[folder] / name, text)


def github_workflow(config: Config, paths: ProjectPaths) -> str:
    """Return the text of the GitHub workflow that plans, runs and reports the project's tests."""
    runs_on = "ubuntu-latest"
    runner_tags = github_runners(config).tags
    if runner_tags:
        runs_on = json.dumps(runner_tags)

    contents_permission = "read"
    history = config.document.get("history") or {}
    if "branch" in history:
        contents_permission = "write"  # The report job pushes to that branch.

    wandb_option = ""
    if _mentions_wandb(config):
        wandb_option = ' --wandb-experiment "$RUN_NAME"'

    set_up = commands.set_up_lines(config.install_lines, paths, "GITHUB_WORKSPACE")
    return _render(
        _TEMPLATES / "github.yml",
        version=__version__,
        set_up="\n".join(set_up),
        runs_on=runs_on,
        contents=contents_permission,
        lfs=json.dumps(paths.uses_lfs),
        wandb_option=wandb_option,
    )


def _add_gitlab_files(scaffold: Scaffold, config: Config, paths: ProjectPaths, top: Path) -> None:
    """Plan the file with ci-gen's GitLab jobs, and its include in .gitlab-ci.yml."""
    main_path = top / _GITLAB_MAIN_FILE
    included_path = top / _GITLAB_INCLUDED_FILE
    if main_path.exists():
        main_file = read_gitlab_ci_file(main_path)
        jobs = _gitlab_jobs(config, paths, main_file.stage_for_tests())
        if not main_file.has("workflow"):
            jobs += _GITLAB_WORKFLOW
        scaffold.add(included_path, jobs)
        _add_include(scaffold, main_file)
    else:
        scaffold.add(included_path, _gitlab_jobs(config, paths, "test"))
        scaffold.add(main_path, f"include:\n  - local: {_GITLAB_INCLUDED_FILE}\n")


def _add_include(scaffold: Scaffold, main_file: GitLabCiFile) -> None:
    """Plan to include ci-gen's jobs in an existing .gitlab-ci.yml, with notes on what to check."""
    if main_file.includes(_GITLAB_INCLUDED_FILE):
        scaffold.kept.append(main_file.path)
        return

    new_content = main_file.with_include(_GITLAB_INCLUDED_FILE)
    if new_content is None:
        scaffold.kept.append(main_file.path)
        scaffold.notes.append(
            f"Add 'local: {_GITLAB_INCLUDED_FILE}' to the 'include' list of {shown(main_file.path)} yourself."
        )
        return

    scaffold.edited[main_file.path] = new_content
    if main_file.has("include") and not main_file.has("stages"):
        scaffold.notes.append(
            "If a file that you include sets 'stages' without 'test', "
            f"change 'stage' in {_GITLAB_INCLUDED_FILE}."
        )


def _gitlab_jobs(config: Config, paths: ProjectPaths, stage: str) -> str:
    """Return the text of the GitLab jobs that generate the child pipeline and trigger it."""
    run_name_options = '--run-name "$FUNCTIONAL_TEST_NAME"'
    if _mentions_wandb(config):
        run_name_options += ' --wandb-experiment "$FUNCTIONAL_TEST_NAME"'

    # Each variable lets whoever starts a pipeline choose a cluster, through an option of `generate`.
    variables = ['FUNCTIONAL_TEST_CLUSTER: {value: "", description: Another cluster for every test.}']
    options = [run_name_options, '--cluster "$FUNCTIONAL_TEST_CLUSTER"']
    for name in _ACCELERATORS_WITH_OPTION:
        if not _uses_accelerator(config, name):
            continue
        variable = f"FUNCTIONAL_TEST_CLUSTER_{name.upper()}"
        variables.append(f'{variable}: {{value: "", description: Another cluster for {name.upper()} tests.}}')
        options.append(f'--{name}-cluster "${variable}"')

    set_up = commands.set_up_lines(config.install_lines, paths, "CI_PROJECT_DIR")
    return _render(
        _TEMPLATES / "gitlab.yml",
        cluster_variables="\n".join(variables),
        further_options="\n".join(options),
        stage=yaml_scalar(stage),
        runner=_gitlab_runner_keywords(config),
        version=__version__,
        set_up="\n".join(set_up),
        child=yaml_scalar(str(paths.results / "child.yml")),
        child_in_project=commands.quote(str(paths.results_in_project / "child.yml")),
    )


def _gitlab_runner_keywords(config: Config) -> str:
    """Return the `image`, `tags` and `interruptible` of the job that generates the pipeline, as YAML."""
    section = with_gitlab_types(config.document.get("gitlab") or {})
    keywords = {
        "image": section.get("image"),
        "tags": as_list(section.get("runner_tags")),
        "interruptible": True,
    }
    # Written one by one, so that they get no empty lines between them.
    entries = [yaml_text({key: value}) for key, value in keywords.items() if value]
    return "".join(entries).rstrip()


def _uses_accelerator(config: Config, name: str) -> bool:
    accelerators = [platform.accelerator for platform in config.platforms.values()]
    return any(accelerator and accelerator.name == name for accelerator in accelerators)


def _mentions_wandb(config: Config) -> bool:
    """Return whether a recipe or a model config names a variable of Weights & Biases."""
    for folder in (*config.recipes, *config.test_cases, *config.templates.folders):
        for path in folder.rglob("*.y*ml"):
            if path.is_file() and b"WANDB_" in path.read_bytes():
                return True
    return False


def _render(template: Path, **values: str) -> str:
    """Return a template's text with each `@name@` replaced by its value.

    If a placeholder starts an indented line, every line of its value gets that indentation.
    """

    def fill(match: re.Match[str]) -> str:
        value = values[match["name"]]
        if match["indent"]:
            return textwrap.indent(value, match["indent"])
        return value

    return _PLACEHOLDER.sub(fill, template.read_text("utf-8"))


def own_install_record() -> str | None:
    """Return the text of ci-gen's direct_url.json, which pip writes for a package installed from a URL."""
    try:
        return importlib.metadata.distribution("ci-gen").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        return None


def install_lines_from(origin: str | None) -> tuple[str, ...]:
    """Return the shell lines that install the commit of ci-gen that a direct_url.json names.

    Return no lines unless that commit came from a repository that a CI runner can reach.
    """
    source = _pip_source(origin)
    if source is None:
        return ()
    requirement = shlex.quote(f"ci-gen[forges] @ {source}")
    return (
        f"python3 -m venv {_CI_VENV} && echo '*' >{_CI_VENV}/.gitignore",
        f"{_CI_VENV}/bin/pip install --quiet {requirement}",
        # It goes at the end of the PATH, so that the tests keep their own Python.
        f'export PATH="$PATH:$PWD/{_CI_VENV}/bin"',
    )


def _pip_source(direct_url_json: str | None) -> str | None:
    """Return pip's URL for the recorded commit, without credentials. None if it has no remote repository."""
    try:
        record = json.loads(direct_url_json or "{}")
        vcs = record["vcs_info"]["vcs"]
        commit = record["vcs_info"]["commit_id"]
        url = urlsplit(record["url"])
    except (ValueError, KeyError, TypeError):
        return None
    if url.scheme == "file" or not url.hostname:
        return None

    # Over SSH the user is part of the address. Anywhere else it may be a token, so it is dropped.
    host = url.netloc.rpartition("@")[2]
    if url.scheme == "ssh" and url.username:
        host = f"{url.username}@{host}"

    source = f"{vcs}+{url.scheme}://{host}{url.path}@{commit}"
    subdirectory = record.get("subdirectory")
    if subdirectory:
        source += f"#subdirectory={subdirectory}"
    return source
