"""Returns a job's run script, and adapts it to a private copy of the code if the job has one.

Such a copy holds one version of the code, or the two sides of a comparison, which take turns in one script.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ci_gen.base.errors import bad_input
from ci_gen.clusters.settings import NodePaths
from ci_gen.plan.case import TestType, job_texts
from ci_gen.plan.private_copy import PrivateCopy
from ci_gen.plan.spec import JobSpec
from ci_gen.runscript.quoting import quote_word, variable_after
from ci_gen.runscript.render import function_name, render, shipped_text

_SHEBANG = "#!/usr/bin/env bash\n"
_PATH_CHARACTER = r"""[^\s'":;|&()<>]"""
_ABSOLUTE_PATH = re.compile(r"(?<![\w$}./-])(?:/[\w.+@-]+)+")
_SYSTEM_FOLDER = re.compile(r"/(bin|dev|etc|lib|proc|run|sbin|sys|usr)(/.*)?|/(home|mnt|opt|tmp|var)")
_VARIABLE_NAME = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_TRACER_FILES = ("tracer_tensors.py.txt", "tracer_steps.py.txt", "tracer_hooks.py.txt")


def run_script(spec: JobSpec, site: NodePaths) -> str:
    """Return the bash that each of the job's tasks runs. Raises if the cluster cannot run such a job."""
    if not site.shared:
        _check_needs_no_shared_files(spec)
    if spec.copy is None:
        return render(spec, site)
    if spec.copy.is_isolated:
        return _render_isolated(spec, spec.copy, site)
    return _render_in_plain_copy(spec, spec.copy, site)


def _check_needs_no_shared_files(spec: JobSpec) -> None:
    """Raise InputError if the job needs a file system that its nodes and the launcher share."""
    job = spec.job
    kind = spec.case.kind
    cluster = spec.cluster.name
    hint = "Give the cluster a shared volume and a workdir."
    if kind is TestType.RELEASE or (kind.resumes and job.nodes > 1):
        message = f"{job.id} needs its checkpoints, which cluster '{cluster}' cannot keep"
        raise bad_input(message, hint, job.source)
    if spec.copy is not None:
        message = f"cluster '{cluster}' runs the code in the image, so it cannot run another commit"
        raise bad_input(message, hint, job.source)


def _render_in_plain_copy(spec: JobSpec, copy: PrivateCopy, site: NodePaths) -> str:
    """Return the script of a job that has a copy only so that it cannot edit the working tree."""
    script = render(spec, replace(site, root=_join_path(site.root, copy.code.project)))
    sections = [
        f"{_SHEBANG}# {spec.job.id} runs in a copy of the code, since its script may edit that.",
        f"export ci_gen_copy={shlex.quote(site.root)}\nci_gen_tree={shlex.quote(str(copy.code.top))}",
        shipped_text("copy.sh"),
        "ci_gen_follow_variables",
        _redirect_paths_to_copy(script, copy, site.root).removeprefix(_SHEBANG),
    ]
    return "\n\n".join(sections)


def _render_isolated(spec: JobSpec, copy: PrivateCopy, site: NodePaths) -> str:
    """Return a script in which each side is a function, and the sides take turns at each repeat."""
    sides = spec.sides
    side_functions = []
    loop = [f"for ((ci_gen_round = 1; ci_gen_round <= {spec.schedule.loops}; ci_gen_round++)); do"]
    for side in sides:
        # Where mounts fix the code's path, each side's files are moved there for its turn.
        code_folder = site.root
        if not copy.takes_turns(len(sides)):
            code_folder = _join_path(site.root, copy.side_folder(side.side, len(sides)))
        side_functions.append(_side_function(side, copy, site, code_folder, builds_once=spec.shares_copy))
        arguments = shlex.join([code_folder, side.code_name])
        loop.append(f'  ci_gen_turn {side.side} "$ci_gen_round" {arguments} || exit')
    loop.append("done\n")

    code_names = " and ".join(side.code_name for side in sides)
    sections = [
        f"{_SHEBANG}# {spec.job.id}, with the code of {code_names}.\n# Written by ci-gen.",
        "shopt -s extglob # as in each side's script",
        "\n".join(_isolation_settings(spec, copy, site)),
        f"ci_gen_import_watcher={shlex.quote(shipped_text('import_watcher.py.txt'))}",
        f"ci_gen_python_shim={shlex.quote(shipped_text('python_shim.sh'))}",
        *_tracer_settings(spec),
        shipped_text("copy.sh"),
        shipped_text("isolation.sh"),
        shipped_text("turns.sh"),
        *side_functions,
        "\n".join(loop),
    ]
    return "\n\n".join(sections)


def _tracer_settings(spec: JobSpec) -> Iterator[str]:
    """Yield the lines that hand the tracer's source and settings to the script, if the job is traced."""
    if spec.tracing is None:
        return
    source = "\n\n\n".join(shipped_text(name) for name in _TRACER_FILES)
    yield f"ci_gen_tracer={shlex.quote(source)}"
    yield f"export ci_gen_trace_last_step={spec.tracing.last_step}"
    yield f"export ci_gen_trace_resume_step={spec.tracing.resume_step}"


def _isolation_settings(spec: JobSpec, copy: PrivateCopy, site: NodePaths) -> Iterator[str]:
    """Yield the lines that set the variables which isolation.sh, turns.sh and the import watcher read."""
    code = copy.code
    side_count = len(spec.sides)
    side_folders = [_join_path(site.root, copy.side_folder(side.side, side_count)) for side in spec.sides]
    parent_of_sides = ""
    if side_count > 1:
        parent_of_sides = posixpath.dirname(side_folders[0])
    mounted = ""
    if copy.takes_turns(side_count):
        mounted = ":.:" + "".join(f"./{name}:" for name in copy.mounted_folders)

    # Both sides may write to the folders that the job's settings name, directly or through a variable.
    settings_text = " ".join([*job_texts(spec.job, spec.case), *map(str, spec.env.values())])
    linked_paths = [str(code.top / name) for name in copy.linked]
    named_paths = [
        path for path in _ABSOLUTE_PATH.findall(settings_text) if not _SYSTEM_FOLDER.fullmatch(path)
    ]
    named_folders = dict.fromkeys(linked_paths + named_paths)
    named_variables = set(_VARIABLE_NAME.findall(settings_text)) - {"PWD"}
    top_level_names = sorted(name for name in code.names if "/" not in name)

    yield f"ci_gen_tree={shlex.quote(str(code.top))}"
    yield f"ci_gen_sides={shlex.quote(parent_of_sides)}"
    yield f"ci_gen_turns={shlex.quote(posixpath.join(site.output, '.turns'))}"
    yield f"ci_gen_mounted={shlex.quote(mounted)}"
    yield f"ci_gen_named_folders=({shlex.join(named_folders)})"
    yield f"ci_gen_named_variables=({' '.join(sorted(named_variables))})"
    # The import watcher reads these.
    yield f"export ci_gen_project={shlex.quote(code.project)}"
    yield f"export ci_gen_versions={_quote_as_lines([*side_folders, str(code.top)])}"
    yield f"export ci_gen_linked={_quote_as_lines(linked_paths)}"
    yield f"export ci_gen_import_roots={_quote_as_lines(copy.import_roots)}"
    yield f"export ci_gen_code_names={_quote_as_lines(top_level_names)}"


def _side_function(
    side: JobSpec, copy: PrivateCopy, site: NodePaths, code_folder: str, builds_once: bool
) -> str:
    """Return the bash function that runs one repeat of a side, in a subshell and with folders of its own."""
    side_paths = replace(
        site,
        root=_join_path(code_folder, copy.code.project),
        output=_join_path(site.output, side.output_folder),
        scratch=_join_path(site.scratch, side.output_folder),
    )
    script = render(side, side_paths, one_repeat=True, builds_once=builds_once)
    judged_phases = [phase for phase in side.schedule.repeated if phase.judged]
    lines = [
        f"ci_gen_{side.side}() (",
        f"ci_gen_trainer={shlex.quote(function_name(judged_phases[0]))}",
        f"ci_gen_must_see={_required_import_record(side)}",
        _redirect_paths_to_copy(script, copy, code_folder),
        ")",
    ]
    return "\n".join(lines)


def _required_import_record(side: JobSpec) -> str:
    """Return the kind of line that the trainer must leave in the record of its imports, or "" for none."""
    if side.case.not_compared or not side.trainer_python.runs_python:
        return ""
    if side.trainer_python.ignores_path:
        return "isolated"
    return "started"


def _redirect_paths_to_copy(script: str, copy: PrivateCopy, code_folder: str) -> str:
    """Return the script with each path into the working tree's code changed to lead into the copy."""

    def redirect(match: re.Match[str]) -> str:
        top = match[1]
        rest = match[2] or ""
        if _join_path(".", rest.lstrip("/")) not in copy.code.names:
            return match[0]  # it is not code, but for example data that git ignores
        if top in copy.aliases:
            # The alias may have needed no quotes where the copy's path does.
            line_start = script.rfind("\n", 0, match.start()) + 1
            return variable_after(script[line_start : match.start()], "ci_gen_copy") + rest
        if top.startswith("/"):
            return code_folder + rest
        # A path that began with a variable stands where variables expand.
        return "${ci_gen_copy}" + rest

    path_pattern = rf"({_working_tree_pattern(copy)})(/{_PATH_CHARACTER}*)?(?!{_PATH_CHARACTER})"
    return re.sub(path_pattern, redirect, script)


def _working_tree_pattern(copy: PrivateCopy) -> str:
    """Return a regex for each way in which a script may spell the top of the working tree."""
    options = [re.escape(path) for path in copy.code.written_paths()]
    for variable, rest in copy.code.variables_above:
        reference = quote_word(f"${variable}")
        options.append(re.escape(f"{reference}/{rest}"))
    for alias in copy.aliases:
        options.append(r"(?<![\w./}])" + re.escape(alias))  # but not as the end of a longer path
    return "|".join(options)


def _quote_as_lines(texts: Iterable[str]) -> str:
    return shlex.quote("\n".join(texts))


def _join_path(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
