"""Decides which files can affect which jobs. A file is exempt for a job only where that is known.

Each file and each job has a few ties, such as "the golden at this path" or "this glob of `paths`".
A file affects the jobs with which it shares a tie.
So the work grows with files plus jobs, and not with their product.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError
from ci_gen.plan import megatron
from ci_gen.plan.case import Case, job_texts
from ci_gen.plan.case_files import MODEL_CONFIG_NAMES, find_golden, is_golden_name
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.plan.project import Project, recipe_files


class ImpactReason(enum.Enum):
    """Why a file affects a job, the most specific first. In the value, `{}` stands for the file."""

    GOLDEN = "its golden {} changed"
    TEST_CASE = "{} of its test case changed"
    PATHS = "{} changed, and its 'paths' claim it"
    NAMED = "{} changed, and its settings name it"
    UNCLAIMED = "{} changed, and neither 'paths' nor 'untested_paths' has it"
    NO_PATHS = "{} changed, and with no 'paths' it depends on all that is not untested"


# A reason, and the path or glob that it is about. For UNCLAIMED and NO_PATHS, that is empty.
Tie = tuple[ImpactReason, str]

_PATH_WORD = re.compile(r"[\w./+-]+")
_MODULE_OPTION = re.compile(r"""(?<!\S)(?:-[A-Za-z]*?m|--module)[\s='"\\]*(\w+(?:\.\w+)*)""")
_DOTTED_NAME = re.compile(r"(?<![\w./])[^\W\d]\w*(?:\.\w+)+")
_WILDCARD = re.compile(r"[*?[]")


class ChangeImpact:
    """Computes the ties of a project's jobs and files. A file's name is its path from the project's root."""

    def __init__(
        self, project: Project, cases: CaseLoader, options: RunOptions, links: Iterable[str] | None = None
    ) -> None:
        """`links` are the symbolic links among the code, for a caller that knows them already."""
        self.project = project
        self.cases = cases
        self.options = options
        self.root = project.config.root
        self.untested = _Globs(project.config.untested_paths)

        claimed_globs: list[str] = []
        for block in project.blocks:
            claimed_globs += block.paths
        self._claimed = _Globs(claimed_globs)
        self._known_links = links
        self._test_case_roots = [self.name(folder) for folder in project.config.test_cases]
        self._results_folder = self.name(project.config.results)
        self._ties_by_file: dict[str, frozenset[Tie]] = {}
        self._has_model_config: dict[str, bool] = {}

    def name(self, path: Path) -> str:
        """Return the path from the project's root."""
        return os.path.relpath(path, self.root)

    def job_ties(self, job: Job, options: RunOptions | None = None) -> set[Tie]:
        """Return the job's ties. A change to a file that has one of them affects the job."""
        options = options or self.options
        ties = {(ImpactReason.UNCLAIMED, "")}
        if not job.block.paths:
            ties.add((ImpactReason.NO_PATHS, ""))
        for glob in job.block.paths:
            ties.add((ImpactReason.PATHS, os.path.normpath(glob)))
        ties |= {(ImpactReason.NAMED, name) for name in self._paths_named_by(job, options)}
        for root in self._test_case_roots:
            ties.add((ImpactReason.TEST_CASE, _join(root, job.model, job.test_case)))

        model_config = self.cases.model_config_path(job)
        if model_config is None:
            return ties
        cluster = cluster_of(job, self.project.config, options)
        golden = find_golden(job, model_config.parent, cluster)
        if golden:
            ties.add((ImpactReason.GOLDEN, self.name(golden)))
        if job.recipe.script:
            # A script reads its model config for itself, and may pick any golden in the folder.
            ties.add((ImpactReason.TEST_CASE, self.name(model_config)))
            if not megatron.compares_for_itself(job):
                ties.add((ImpactReason.GOLDEN, self.name(model_config.parent)))
        return ties

    def file_ties(self, name: str) -> frozenset[Tie]:
        """Return the file's ties. It also counts under the name of each link that leads to it."""
        if name not in self._ties_by_file:
            ties = set(self._ties_of_name(name))
            for target in (name, *_parent_folders(name)):
                for link in self._links_by_target.get(target, ()):
                    name_through_link = _join(link, os.path.relpath(name, target))
                    ties.update(self._ties_of_name(name_through_link))
            self._ties_by_file[name] = frozenset(ties)
        return self._ties_by_file[name]

    def is_golden(self, name: str) -> bool:
        """Return whether the file is a golden of a test case that some job uses."""
        folder, file = os.path.split(name)
        return is_golden_name(file) and folder in self._used_test_case_folders

    def belongs(self, name: str) -> bool:
        """Return whether the file is one of ci-gen's own definitions, or lies in a test case's folder."""
        if name in self._definitions:
            return True
        return any(self._is_test_case(folder) for folder in _parent_folders(name))

    def _ties_of_name(self, name: str) -> Iterator[Tie]:
        """Yield the ties of a file under this one name, without regard to links."""
        if self.is_golden(name):
            yield ImpactReason.GOLDEN, name
            yield ImpactReason.GOLDEN, os.path.dirname(name)
            yield ImpactReason.NAMED, name
            return
        folders = _parent_folders(name)
        if self._is_result(name, folders):
            yield ImpactReason.NAMED, name
            return

        is_folder = os.path.isdir(f"{self.root}/{name}")
        for glob in self._claimed.matching(name, or_inside=is_folder):
            yield ImpactReason.PATHS, glob
        yield ImpactReason.NAMED, name
        yield ImpactReason.TEST_CASE, name
        if name in self._definitions:
            return  # Beyond this, it counts only through the settings that result from it.

        for folder in folders:
            yield ImpactReason.TEST_CASE, folder
            yield ImpactReason.NAMED, folder
        if self.untested.matching(name):
            return
        if self._claimed.matching(name) or self.belongs(name):
            yield ImpactReason.NO_PATHS, ""
        else:
            yield ImpactReason.UNCLAIMED, ""

    def _is_result(self, name: str, parent_folders: list[str]) -> bool:
        """Return whether the file lies in the results folder, and can be taken for a job's output."""
        if self._results_folder not in parent_folders:
            return False
        holds_the_project = set(self._results_folder.split("/")) <= {".", ".."}
        return not holds_the_project and not self.belongs(name)

    def _is_test_case(self, folder: str) -> bool:
        """Return whether the folder lies below a test_cases folder, and has a model config."""
        if set(_parent_folders(folder)).isdisjoint(self._test_case_roots):
            return False
        if folder not in self._has_model_config:
            paths = [f"{self.root}/{folder}/{name}" for name in MODEL_CONFIG_NAMES]
            self._has_model_config[folder] = any(os.path.isfile(path) for path in paths)
        return self._has_model_config[folder]

    def _paths_named_by(self, job: Job, options: RunOptions) -> Iterator[str]:
        """Return the paths that the job's settings may name, including its variables in ci-gen.yaml."""
        config = self.project.config
        cluster = cluster_of(job, config, options)
        variable_values = list(cluster.common.env.values())
        environment = config.environments.get(job.environment)
        if environment:
            variable_values += environment.env.values()
        case = None
        with contextlib.suppress(InputError):
            case = self.cases.of(job, lightweight=options.enable_lightweight_mode)
        return named_paths(job, case, variable_values)

    @functools.cached_property
    def _used_test_case_folders(self) -> set[str]:
        model_configs = {self.cases.model_config_path(job) for job in self.project.jobs}
        return {self.name(path.parent) for path in model_configs if path}

    @functools.cached_property
    def _definitions(self) -> set[str]:
        """The files that ci-gen reads as its config, a recipe, a model config or a parent of one."""
        config = self.project.config
        files = set(recipe_files(config))
        if config.file:
            files.add(config.file)
        for job in self.project.jobs:
            files.update(job.recipe.files)
            path = self.cases.model_config_path(job)
            if path is None:
                continue
            with contextlib.suppress(InputError):
                model_config = self.cases.model_config(path, read_by_script=job.recipe.script is not None)
                files.update(model_config.files)
        return {self.name(path) for path in files}

    @functools.cached_property
    def _links_by_target(self) -> dict[str, set[str]]:
        """For each path, the symbolic links that lead to it, directly or at the end of a chain."""
        root = self.root.resolve()
        if self._known_links is None:
            paths = git.unignored_files(git.find_repository(root) or root)
        else:
            paths = [Path(os.path.normpath(root / name)) for name in self._known_links]

        links: dict[str, set[str]] = {}
        for path in paths:
            if not os.path.islink(path):
                continue
            direct_target = path.parent / os.readlink(path)
            final_target = os.path.realpath(path)
            for target in (direct_target, final_target):
                target_name = os.path.relpath(target, root)
                links.setdefault(target_name, set()).add(os.path.relpath(path, root))
        return links


class _Globs:
    """Globs of paths: `*` crosses folders, `**/` may stand for none, and a folder covers all in it."""

    def __init__(self, globs: Iterable[str]) -> None:
        # They are indexed by the text before the first wildcard, so that a name is tried against few of them.
        self._by_prefix: dict[str, set[str]] = {}
        self._by_parent_folder: dict[str, set[str]] = {}
        for glob in map(os.path.normpath, globs):
            prefix = _WILDCARD.split(glob)[0]
            if glob == ".":
                prefix = ""
            self._by_prefix.setdefault(prefix, set()).add(glob)
            for folder in _parent_folders(glob):
                self._by_parent_folder.setdefault(folder, set()).add(glob)
        self._prefix_lengths = {len(prefix) for prefix in self._by_prefix}

    def matching(self, name: str, or_inside: bool = False) -> set[str]:
        """Return the globs that match the name.

        `or_inside` adds those that may match a file inside it, as to git a submodule or a link is one name.
        """
        as_folder = f"{name}/"
        candidates: set[str] = set()
        for length in self._prefix_lengths:
            candidates.update(self._by_prefix.get(as_folder[:length], ()))

        matches = {glob for glob in candidates if _glob_matches(glob, name)}
        if or_inside:
            matches.update(glob for glob in candidates if _WILDCARD.search(glob))
            matches.update(self._by_parent_folder.get(name, ()))
        return matches


def _glob_matches(glob: str, name: str) -> bool:
    """Return whether the glob matches the name, or a folder that holds it."""
    if glob == ".":
        return True
    forms = (glob, glob.replace("**/", ""), f"{glob}/*")
    return any(fnmatchcase(name, form) for form in forms)


def untested_filter(config: Config) -> Callable[[str], bool]:
    """Return a function that says whether `untested_paths` covers a file."""
    globs = _Globs(config.untested_paths)
    return lambda name: bool(globs.matching(name))


def named_paths(job: Job, case: Case | None, further_texts: Iterable[str] = ()) -> Iterator[str]:
    """Yield every path that the job's commands, arguments and variables may name.

    Each word counts as a path, and so does each of its endings: `$ROOT/a/b` also gives `a/b` and `b`.
    A Python module's name stands for its files.
    """
    texts = job_texts(job, case) + [str(text) for text in further_texts]
    joined = " ".join(texts)
    yield from _module_files(joined)
    # A complete text counts too, since a path may have a space in it.
    for word in {*_PATH_WORD.findall(joined), *texts}:
        parts = os.path.normpath(word).split("/")
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            if ending not in ("", "."):
                yield ending


def _module_files(text: str) -> Iterator[str]:
    """Yield the files that Python would load for each dotted name in the text, and for the name after -m."""
    for module in {*_MODULE_OPTION.findall(text), *_DOTTED_NAME.findall(text)}:
        path = module.replace(".", "/")
        yield path  # a package, with all in it
        parent_packages = _parent_folders(path)[:-1]
        for importable in (path, *parent_packages):
            yield f"{importable}.py"
            yield f"{importable}/__init__.py"


def _parent_folders(name: str) -> list[str]:
    """Return the folders above a relative path, the nearest first. `.` comes last, if the path lies in it."""
    parts = name.split("/")
    folders = ["/".join(parts[:count]) for count in range(len(parts) - 1, 0, -1)]
    if parts[0] != "..":
        folders.append(".")
    return folders


def _join(*parts: str) -> str:
    return os.path.normpath("/".join(parts))
