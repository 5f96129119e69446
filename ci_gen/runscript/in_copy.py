"""The run script of a job whose code is a private copy: of one version, or of two sides that take turns."""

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
from ci_gen.runscript.render import function_name, render, shipped_text
from ci_gen.runscript.shell import variable_after, word

_IN_PATH = r"""[^\s'":;|&()<>]"""
_NAMED_FOLDER = re.compile(r"(?<![\w$}./-])(?:/[\w.+@-]+)+")
_SYSTEM_FOLDERS = re.compile(r"/(bin|dev|etc|lib|proc|run|sbin|sys|usr)(/.*)?|/(home|mnt|opt|tmp|var)")


def run_script(spec: JobSpec, site: NodePaths) -> str:
    """Return the bash that each of the job's tasks runs. Raises if the site cannot run such a job."""
    job, kind, cluster = spec.job, spec.case.kind, spec.cluster.name
    hint = "Give the cluster a shared volume and a workdir."
    needs_checkpoints = kind is TestType.RELEASE or (kind.resumes and job.nodes > 1)
    if needs_checkpoints and not site.shared:
        message = f"{job.id} needs its checkpoints, which cluster '{cluster}' cannot keep"
        raise bad_input(message, hint, job.source)
    if spec.copy is None:
        return render(spec, site)
    if not site.shared:
        message = f"cluster '{cluster}' runs the code in the image, so it cannot run another commit"
        raise bad_input(message, hint, job.source)
    if spec.copy.is_isolated:
        return _render_turns(spec, spec.copy, site)
    return _render_plain(spec, spec.copy, site)


def _render_plain(spec: JobSpec, copy: PrivateCopy, site: NodePaths) -> str:
    script = render(spec, replace(site, root=_joined(site.root, copy.code.project)))
    parts = [
        f"#!/usr/bin/env bash\n# {spec.job.id} runs in a copy of the code, since its script may edit that.",
        f"export ci_gen_copy={shlex.quote(site.root)}\nci_gen_tree={shlex.quote(str(copy.code.top))}",
        shipped_text("copy.sh"),
        "ci_gen_follow_variables",
        _with_paths_followed(script, copy, site.root).removeprefix("#!/usr/bin/env bash\n"),
    ]
    return "\n\n".join(parts)


def _render_turns(spec: JobSpec, copy: PrivateCopy, site: NodePaths) -> str:
    sides = spec.sides
    functions = []
    turns = []
    for side in sides:
        code = site.root
        if not copy.takes_turns(len(sides)):
            code = _joined(site.root, copy.side_folder(side.side, len(sides)))
        functions.append(_side_function(side, copy, site, code, builds_once=spec.shares_copy))
        arguments = shlex.join([code, side.code_name])
        turns.append(f'  ci_gen_turn {side.side} "$ci_gen_round" {arguments} || exit')
    names = " and ".join(side.code_name for side in sides)
    loop = f"for ((ci_gen_round = 1; ci_gen_round <= {spec.schedule.loops}; ci_gen_round++)); do"
    parts = [
        f"#!/usr/bin/env bash\n# {spec.job.id}, with the code of {names}.\n# Written by ci-gen.",
        "shopt -s extglob # as in each side's script",
        "\n".join(_header(spec, copy, site)),
        f"ci_gen_import_watcher={shlex.quote(shipped_text('import_watcher.py.txt'))}",
        f"ci_gen_python_shim={shlex.quote(shipped_text('python_shim.sh'))}",
        *_tracer_settings(spec),
        *map(shipped_text, ("copy.sh", "isolation.sh", "turns.sh")),
        *functions,
        "\n".join([loop, *turns, "done\n"]),
    ]
    return "\n\n".join(parts)


def _tracer_settings(spec: JobSpec) -> Iterator[str]:
    if spec.tracing is None:
        return
    parts = [shipped_text(f"tracer_{name}.py.txt") for name in ("tensors", "steps", "hooks")]
    yield "ci_gen_tracer=" + shlex.quote("\n\n\n".join(parts))
    yield f"export ci_gen_trace_last_step={spec.tracing.last_step}"
    yield f"export ci_gen_trace_resume_step={spec.tracing.resume_step}"


def _header(spec: JobSpec, copy: PrivateCopy, site: NodePaths) -> Iterator[str]:
    code, count = copy.code, len(spec.sides)
    side_folders = [_joined(site.root, copy.side_folder(side.side, count)) for side in spec.sides]
    mounted = ""
    if copy.takes_turns(count):
        mounted = ":.:" + "".join(f"./{name}:" for name in copy.mounted_folders)
    linked = [str(code.top / name) for name in copy.linked]
    texts = " ".join([*job_texts(spec.job, spec.case), *map(str, spec.env.values())])
    named_folders = [path for path in _NAMED_FOLDER.findall(texts) if not _SYSTEM_FOLDERS.fullmatch(path)]
    named_variables = set(re.findall(r"\$\{?([A-Za-z_]\w*)", texts, re.ASCII)) - {"PWD"}

    yield f"ci_gen_tree={shlex.quote(str(code.top))}"
    yield f"ci_gen_sides={shlex.quote(posixpath.dirname(side_folders[0]) if count > 1 else '')}"
    yield f"ci_gen_turns={shlex.quote(posixpath.join(site.output, '.turns'))}"
    yield f"ci_gen_mounted={shlex.quote(mounted)}"
    yield f"ci_gen_named_folders=({shlex.join(dict.fromkeys([*linked, *named_folders]))})"
    yield f"ci_gen_named_variables=({' '.join(sorted(named_variables))})"
    # The import watcher reads these.
    yield f"export ci_gen_project={shlex.quote(code.project)}"
    yield f"export ci_gen_versions={_lines([*side_folders, str(code.top)])}"
    yield f"export ci_gen_linked={_lines(linked)}"
    yield f"export ci_gen_import_roots={_lines(copy.import_roots)}"
    yield f"export ci_gen_code_names={_lines(sorted(name for name in code.names if '/' not in name))}"


def _side_function(side: JobSpec, copy: PrivateCopy, site: NodePaths, code: str, builds_once: bool) -> str:
    own_site = replace(
        site,
        root=_joined(code, copy.code.project),
        output=_joined(site.output, side.output_folder),
        scratch=_joined(site.scratch, side.output_folder),
    )
    script = render(side, own_site, one_repeat=True, builds_once=builds_once)
    trainer = next(phase for phase in side.schedule.repeated if phase.judged)
    lines = [
        f"ci_gen_{side.side}() (",
        f"ci_gen_trainer={shlex.quote(function_name(trainer))}",
        f"ci_gen_must_see={_record_wanted(side)}",
        _with_paths_followed(script, copy, code),
        ")",
    ]
    return "\n".join(lines)


def _record_wanted(side: JobSpec) -> str:
    """Return the kind of line that the trainer must leave in the record of its imports, if any."""
    if side.case.not_compared or not side.trainer_python.runs_python:
        return ""
    return "isolated" if side.trainer_python.ignores_path else "started"


def _with_paths_followed(script: str, copy: PrivateCopy, code: str) -> str:
    """Where the recipe's own text names the working tree's code, make it name the copy's."""

    def followed(match: re.Match[str]) -> str:
        top, rest = match[1], match[2] or ""
        if _joined(".", rest.lstrip("/")) not in copy.code.names:
            return match[0]
        if top in copy.aliases:
            # The alias may have needed no quotes where the copy's path does.
            line_start = script.rfind("\n", 0, match.start()) + 1
            return variable_after(script[line_start : match.start()], "ci_gen_copy") + rest
        # A path that began with a variable stands where variables expand.
        return (code if top.startswith("/") else "${ci_gen_copy}") + rest

    written = copy.code.written_paths()
    written += [f"{word(f'${variable}')}/{rest}" for variable, rest in copy.code.variables_above]
    tops = [*map(re.escape, written), *(rf"(?<![\w./}}]){re.escape(alias)}" for alias in copy.aliases)]
    return re.sub(rf"({'|'.join(tops)})(/{_IN_PATH}*)?(?!{_IN_PATH})", followed, script)


def _lines(texts: Iterable[str]) -> str:
    return shlex.quote("\n".join(texts))


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
