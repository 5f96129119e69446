"""Which files can reach which jobs. A file is exempt for a job only where that is known.

Each file and each job has a few ties, and a file reaches the jobs with which it shares one.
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
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.plan.project import Project, recipe_files


class ImpactReason(enum.Enum):
    """How a file is tied to a job, the most telling first."""

    GOLDEN = "its golden {} changed"
    TEST_CASE = "{} of its test case changed"
    PATHS = "{} changed, and its 'paths' claim it"
    NAMED = "{} changed, and its settings name it"
    UNCLAIMED = "{} changed, and neither 'paths' nor 'untested_paths' has it"
    NO_PATHS = "{} changed, and with no 'paths' it depends on all that is not untested"


Tie = tuple[ImpactReason, str]

_MODULE_OPTION = re.compile(r"""(?<!\S)(?:-[A-Za-z]*?m|--module)[\s='"\\]*(\w+(?:\.\w+)*)""")
_DOTTED_NAME = re.compile(r"(?<![\w./])[^\W\d]\w*(?:\.\w+)+")


class ChangeImpact:
    """Files are named by their path from the project's root."""

    def __init__(
        self, project: Project, cases: Cases, options: RunOptions, links: Iterable[str] | None = None
    ) -> None:
        """`links` are the symbolic links among the code, for a caller that knows them already."""
        self._known_links = links
        self.project, self.cases, self.options = project, cases, options
        self.root = project.config.root
        self.untested = _Globs(project.config.untested_paths)
        self.claims = _Globs(tuple(glob for block in project.blocks for glob in block.paths))
        self.case_roots = [self.name(folder) for folder in project.config.test_cases]
        self.results = self.name(project.config.results)
        self.file_ties = functools.cache(self._file_ties)
        self.holds_model_config = functools.cache(
            lambda folder: any(os.path.isfile(f"{self.root}/{folder}/{name}") for name in MODEL_CONFIG_NAMES)
        )

    def job_ties(self, job: Job, options: RunOptions | None = None) -> set[Tie]:
        options = options or self.options
        ties = {
            (ImpactReason.UNCLAIMED, ""),
            *((ImpactReason.PATHS, os.path.normpath(glob)) for glob in job.block.paths),
        }
        ties |= {(ImpactReason.NAMED, name) for name in self._names_in(job, options)}
        ties |= {(ImpactReason.TEST_CASE, _under(root, job.model, job.test_case)) for root in self.case_roots}
        if not job.block.paths:
            ties.add((ImpactReason.NO_PATHS, ""))
        if model_config := self.cases.model_config_path(job):
            cluster = cluster_of(job, self.project.config, options)
            if golden := find_golden(job, model_config.parent, cluster):
                ties.add((ImpactReason.GOLDEN, self.name(golden)))
            if job.recipe.script:  # it reads its model config for itself, and may pick its own golden
                ties.add((ImpactReason.TEST_CASE, self.name(model_config)))
                ties |= (
                    set()
                    if megatron.compares_for_itself(job)
                    else {(ImpactReason.GOLDEN, self.name(model_config.parent))}
                )
        return ties

    def is_golden(self, name: str) -> bool:
        folder, file = os.path.split(name)
        return is_golden_name(file) and folder in self._used_folders

    def belongs(self, name: str) -> bool:
        """Whether it is a definition, or a part of a test case."""
        return name in self._definitions or any(map(self._is_test_case, _folders(name)))

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self.root)

    def _file_ties(self, name: str) -> frozenset[Tie]:
        """A file also counts under the name of each link that leads to it."""
        links = ((link, place) for place in (name, *_folders(name)) for link in self._links.get(place, ()))
        names = [name, *(_under(link, os.path.relpath(name, place)) for link, place in links)]
        return frozenset(tie for one in names for tie in self._ties_of(one))

    def _ties_of(self, name: str) -> Iterator[Tie]:
        folders = _folders(name)
        if self.is_golden(name):
            yield from (
                (ImpactReason.GOLDEN, name),
                (ImpactReason.GOLDEN, os.path.dirname(name)),
                (ImpactReason.NAMED, name),
            )
            return
        if self.results in folders and not (
            set(self.results.split("/")) <= {".", ".."} or self.belongs(name)
        ):
            yield ImpactReason.NAMED, name
            return
        claims = self.claims.matching(name, or_inside=os.path.isdir(f"{self.root}/{name}"))
        yield from ((ImpactReason.PATHS, glob) for glob in claims)
        yield from ((ImpactReason.NAMED, name), (ImpactReason.TEST_CASE, name))
        if name in self._definitions:
            return  # it counts by the settings that result
        yield from (
            (why, folder) for why in (ImpactReason.TEST_CASE, ImpactReason.NAMED) for folder in folders
        )
        if not self.untested.matching(name):
            is_claimed = self.claims.matching(name) or self.belongs(name)
            yield ImpactReason.NO_PATHS if is_claimed else ImpactReason.UNCLAIMED, ""

    def _is_test_case(self, folder: str) -> bool:
        return not set(_folders(folder)).isdisjoint(self.case_roots) and self.holds_model_config(folder)

    def _names_in(self, job: Job, options: RunOptions) -> Iterator[str]:
        config = self.project.config
        variables = [*cluster_of(job, config, options).common.env.values()]
        if environment := config.environments.get(job.environment):
            variables += environment.env.values()
        case = None
        with contextlib.suppress(InputError):
            case = self.cases.of(job, lightweight=options.enable_lightweight_mode)
        return named_paths(job, case, variables)

    @functools.cached_property
    def _used_folders(self) -> set[str]:
        paths = set(map(self.cases.model_config_path, self.project.jobs))
        return {self.name(path.parent) for path in paths if path}

    @functools.cached_property
    def _definitions(self) -> set[str]:
        """The files that ci-gen reads as its config, a recipe, a model config or a parent of one."""
        config = self.project.config
        files = {*filter(None, [config.file]), *recipe_files(config)}
        for job in self.project.jobs:
            files.update(job.recipe.files)
            with contextlib.suppress(InputError):
                if path := self.cases.model_config_path(job):
                    files.update(self.cases.model_config(path, job.recipe.script is not None).files)
        return set(map(self.name, files))

    @functools.cached_property
    def _links(self) -> dict[str, set[str]]:
        """For each place, the links that lead there at once or in the end."""
        links: dict[str, set[str]] = {}
        root = self.root.resolve()
        if self._known_links is None:
            paths = git.unignored_files(git.find_repository(root) or root)
        else:
            paths = [Path(os.path.normpath(root / name)) for name in self._known_links]
        for link in filter(os.path.islink, paths):
            for target in (link.parent / os.readlink(link), os.path.realpath(link)):
                links.setdefault(os.path.relpath(target, root), set()).add(os.path.relpath(link, root))
        return links


class _Globs:
    """`*` crosses folders, `**/` may stand for none, and a folder's name covers all in it."""

    def __init__(self, globs: tuple[str, ...]) -> None:
        # By the text before the first wildcard, so that a name is tried against few of them.
        self.by_start: dict[str, set[str]] = {}
        self.by_folder: dict[str, set[str]] = {}
        for glob in map(os.path.normpath, globs):
            start = "" if glob == "." else re.split(r"[*?[]", glob)[0]
            self.by_start.setdefault(start, set()).add(glob)
            for folder in _folders(glob):
                self.by_folder.setdefault(folder, set()).add(glob)
        self.lengths = set(map(len, self.by_start))

    def matching(self, name: str, or_inside: bool = False) -> set[str]:
        """A submodule or a link is one name to git, so `or_inside` adds globs that may match in it."""
        near = {glob for length in self.lengths for glob in self.by_start.get(f"{name}/"[:length], ())}
        found = {
            glob
            for glob in near
            if glob == "."
            or (or_inside and re.search(r"[*?[]", glob))
            or any(fnmatchcase(name, form) for form in (glob, glob.replace("**/", ""), f"{glob}/*"))
        }
        return found | self.by_folder.get(name, set()) if or_inside else found


def untested_filter(config: Config) -> Callable[[str], bool]:
    """Return a test of whether `untested_paths` has a file."""
    globs = _Globs(config.untested_paths)
    return lambda name: bool(globs.matching(name))


def named_paths(job: Job, case: Case | None, further_texts: Iterable[str] = ()) -> Iterator[str]:
    """Yield each word of the job's texts as a path, also without what comes before any slash.

    A Python module's name stands for its files.
    """
    texts = [*job_texts(job, case), *map(str, further_texts)]
    text = " ".join(texts)
    yield from _module_files(text)
    for word in {*re.findall(r"[\w./+-]+", text), *texts}:
        parts = os.path.normpath(word).split("/")
        yield from {"/".join(parts[start:]) for start in range(len(parts))} - {"", "."}


def _module_files(text: str) -> Iterator[str]:
    """What Python would load for each dotted name, and for the name after -m."""
    for module in {*_MODULE_OPTION.findall(text), *_DOTTED_NAME.findall(text)}:
        path = module.replace(".", "/")
        yield path  # a package, with all in it
        for one in (path, *_folders(path)[:-1]):
            yield from (f"{one}.py", f"{one}/__init__.py")


def _folders(name: str) -> list[str]:
    parts = name.split("/")
    return [*("/".join(parts[:count]) for count in range(len(parts) - 1, 0, -1)), *["."] * (parts[0] != "..")]


def _under(*parts: str) -> str:
    return os.path.normpath("/".join(parts))
