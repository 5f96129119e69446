"""Gives a repository a first project and its pipeline, and overwrites nothing."""

from __future__ import annotations

import importlib.metadata
import json
import os
import re
import shlex
import textwrap
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from ci_gen.base.errors import shown
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.scalars import as_list
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.pipelines import commands
from ci_gen.pipelines.keywords import typed
from ci_gen.pipelines.project_paths import ProjectPaths, layout_of, repository_top
from ci_gen.pipelines.settings import github_runners
from ci_gen.pipelines.yaml_text import scalar, yaml_text
from ci_gen.plan.config import CONFIG_NAMES, Config, load_config
from ci_gen.plan.layers import Templates
from ci_gen.scaffold.gitlab_include import read_parent

_TEMPLATES = Path(__file__).with_name("templates")
_STARTS = Path(__file__).with_name("starts")  # each is laid out as a project
_EXAMPLE = "example"
TRAINERS = sorted(path.name for path in _STARTS.iterdir() if path.name != _EXAMPLE)
_FOLDERS = ("recipes", "test_cases", "templates", "results")
_IMAGE = "python:3.12"
_PARENT = ".gitlab-ci.yml"
_GITLAB = ".gitlab/ci-gen.yml"
_GITHUB = ".github/workflows/ci-gen.yml"


@dataclass(frozen=True)
class Scaffold:
    """All of it is worked out before anything is written."""

    new: dict[Path, str] = field(default_factory=dict)
    edited: dict[Path, bytes] = field(default_factory=dict)
    kept: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, path: Path, text: str) -> None:
        if os.path.lexists(path):
            self.kept.append(path)
        else:
            self.new[path] = text

    def write(self) -> None:
        # The config marks a project as set up, so it comes last: after a failure, init can be run again.
        for path in sorted(self.new, key=lambda path: path.name in CONFIG_NAMES):
            write_atomic(path, self.new[path])
        for path, content in self.edited.items():
            write_atomic(path.resolve(), content)


def plan_scaffold(
    start: Path, service: str | None, install: tuple[str, ...], trainer: str | None = None
) -> Scaffold:
    scaffold = Scaffold()
    config = load_config(start)
    top = repository_top(config.root)
    if config.file:
        scaffold.kept.append(config.file)
        if trainer:
            _add_start(scaffold, trainer, config)
    else:
        config = _add_project(scaffold, config, install, "local" if trainer else "cpu")
        _add_start(scaffold, trainer or _EXAMPLE, config)
    layout = layout_of(config)
    if service == "github" or (not service and (top / ".github").is_dir() and not (top / _PARENT).exists()):
        scaffold.add(top / _GITHUB, github_workflow(config, layout))
    else:
        _add_gitlab(scaffold, config, layout, top)
    if not config.install_lines:
        scaffold.notes.append(
            "CI jobs expect ci-gen on their PATH. If it is not there, set 'install' in ci-gen.yaml, "
            "and put the same lines in the pipeline's first job."
        )
    return scaffold


def github_workflow(config: Config, layout: ProjectPaths) -> str:
    set_up = commands.set_up(config.install_lines, layout, "GITHUB_WORKSPACE")
    runs_on = json.dumps(tags) if (tags := github_runners(config).tags) else "ubuntu-latest"
    contents = "write" if "branch" in (config.document.get("history") or {}) else "read"
    return _render(
        "github.yml",
        set_up="\n".join(set_up),
        runs_on=runs_on,
        contents=contents,
        lfs=json.dumps(layout.uses_lfs),
        wandb_option=' --wandb-experiment "$RUN_NAME"' if _mentions_wandb(config) else "",
    )


def _mentions_wandb(config: Config) -> bool:
    """Say whether a recipe or a model config names a variable of Weights & Biases."""
    folders = (*config.recipes, *config.test_cases, *config.templates.folders)
    files = (path for folder in folders for path in folder.rglob("*.y*ml") if path.is_file())
    return any(b"WANDB_" in path.read_bytes() for path in files)


def _gitlab_options(config: Config) -> tuple[list[str], list[str]]:
    """Return the variables that choose a cluster, and the project's own options of `generate`."""
    options = ['--run-name "$FUNCTIONAL_TEST_NAME"']
    if _mentions_wandb(config):
        options[0] += ' --wandb-experiment "$FUNCTIONAL_TEST_NAME"'
    variables = ['FUNCTIONAL_TEST_CLUSTER: {value: "", description: Another cluster for every test.}']
    options.append('--cluster "$FUNCTIONAL_TEST_CLUSTER"')
    accelerators = {
        platform.accelerator.name for platform in config.platforms.values() if platform.accelerator
    }
    for name in sorted(accelerators & {"a100", "h100"}):
        variable = f"FUNCTIONAL_TEST_CLUSTER_{name.upper()}"
        variables.append(f'{variable}: {{value: "", description: Another cluster for {name.upper()} tests.}}')
        options.append(f'--{name}-cluster "${variable}"')
    return variables, options


def _add_project(scaffold: Scaffold, defaults: Config, install: tuple[str, ...], platform: str) -> Config:
    root = defaults.root
    taken = [name for name in _FOLDERS if os.path.lexists(root / name)]
    prefix = "ci-gen/" if taken else ""
    if taken:
        scaffold.notes.append(
            f"{taken[0]}/ was there already, so the example is under {prefix}. ci-gen.yaml names the folders."
        )
    text = _render(
        "config.yaml",
        platform=platform,
        folders="".join(f"{name}: {prefix}{name}\n" for name in _FOLDERS) if taken else "",
        install=yaml_text(
            {"install": list(install), **({"gitlab": {"image": _IMAGE}} if install else {})}
        ).rstrip(),
    )
    scaffold.add(root / CONFIG_NAMES[0], text.lstrip())
    ignore, results = root / ".gitignore", f"{prefix}results"
    if not ignore.exists():
        scaffold.add(ignore, f"/{results}/\n")
    elif not re.search(rf"^/?({results}|results)/?$", read_text(ignore), re.MULTILINE):
        scaffold.notes.append(f"Add /{results}/ to .gitignore.")
    return replace(
        defaults,
        document=parse_yaml(text, CONFIG_NAMES[0]),
        recipes=(root / f"{prefix}recipes",),
        test_cases=(root / f"{prefix}test_cases",),
        templates=Templates([root / f"{prefix}templates"]),
        results=root / results,
    )


def _add_start(scaffold: Scaffold, name: str, config: Config) -> None:
    folders = {
        "recipes": config.recipes[0],
        "test_cases": config.test_cases[0],
        "templates": config.templates.folders[0],
    }
    values = {
        "test_cases": shlex.quote(os.path.relpath(folders["test_cases"], config.root)),
        "platform": scalar(next(iter(config.document.get("platforms") or ()), "local")),
    }
    for source in sorted(path for path in (_STARTS / name).rglob("*") if path.is_file()):
        folder, *rest = source.relative_to(_STARTS / name).parts
        scaffold.add(folders[folder] / "/".join(rest).removesuffix(".txt"), _render(source, **values))


def _add_gitlab(scaffold: Scaffold, config: Config, layout: ProjectPaths, top: Path) -> None:
    path = top / _PARENT
    parent = read_parent(path) if path.exists() else None
    section = typed(config.document.get("gitlab") or {})
    runner = {
        "image": section.get("image"),
        "tags": as_list(section.get("runner_tags")),
        "interruptible": True,
    }
    cluster_variables, options = _gitlab_options(config)
    text = _render(
        "gitlab.yml",
        cluster_variables="\n".join(cluster_variables),
        further_options="\n".join(options),
        stage=scalar(parent.stage if parent else "test"),
        runner="".join(yaml_text({key: value}) for key, value in runner.items() if value).rstrip(),
        set_up="\n".join(commands.set_up(config.install_lines, layout, "CI_PROJECT_DIR")),
        child=scalar(str(layout.results / "child.yml")),
        child_in_project=commands.quoted(str(layout.results_in_project / "child.yml")),
    )
    scaffold.add(top / _GITLAB, text)
    if parent is None:
        scaffold.add(path, f"include:\n  - local: {_GITLAB}\n")
    elif parent.includes(_GITLAB):
        scaffold.kept.append(path)
    elif content := parent.with_include(_GITLAB):
        scaffold.edited[path] = content
        if parent.has("include") and not parent.has("stages"):
            scaffold.notes.append(
                f"If a file that you include sets 'stages' without 'test', change 'stage' in {_GITLAB}."
            )
        if not parent.has("workflow"):
            scaffold.notes.append(
                "The tests run in merge request pipelines. Your other jobs join those only if they have "
                f"'rules', or if {_PARENT} has 'workflow:rules'."
            )
    else:
        scaffold.kept.append(path)
        scaffold.notes.append(f"Add 'local: {_GITLAB}' to the 'include' list of {shown(path)} yourself.")


def _render(name: str | Path, **values: str) -> str:
    """Fills each `@name@`. A value of several lines keeps the indentation of its first."""

    def fill(match: re.Match[str]) -> str:
        return textwrap.indent(values[match[2]], match[1]) if match[1] else values[match[2]]

    return re.sub(r"(^ +)?@([a-z_]+)@", fill, (_TEMPLATES / name).read_text("utf-8"), flags=re.MULTILINE)


VENV = ".ci-gen"


def own_origin() -> str | None:
    """The record that pip keeps of a package installed from a URL."""
    try:
        return importlib.metadata.distribution("ci-gen").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        return None


def install_from(origin: str | None) -> tuple[str, ...]:
    """Lines that install the same commit; none unless it came from a repository that a runner can reach."""
    try:
        record = json.loads(origin or "{}")
        vcs, url = record["vcs_info"], urlsplit(record["url"])
        kind, commit = vcs["vcs"], vcs["commit_id"]
    except (ValueError, KeyError, TypeError):
        return ()
    if url.scheme == "file" or not url.hostname:
        return ()
    # Over SSH the user is part of the address; anywhere else it may be a token.
    user = f"{url.username}@" if url.scheme == "ssh" and url.username else ""
    source = f"{kind}+{url.scheme}://{user}{url.netloc.rpartition('@')[2]}{url.path}@{commit}"
    if folder := record.get("subdirectory"):
        source += f"#subdirectory={folder}"
    return (
        f"python3 -m venv {VENV} && echo '*' >{VENV}/.gitignore",
        f"{VENV}/bin/pip install --quiet {shlex.quote(f'ci-gen[forges] @ {source}')}",
        f'export PATH="$PATH:$PWD/{VENV}/bin"',  # at the end, so that workloads keep their own Python
    )
