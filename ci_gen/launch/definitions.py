"""Keeps a job from changing what the next job checks.

Megatron-LM's runner edits the model config in the checkout. Nothing shows who wrote to a file, so the
runner's edits are known by their content and undone. Any other may be the user's, and is only named.
"""

from __future__ import annotations

import contextlib
import fcntl
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from ci_gen.base.errors import InputError, Position, bad_input, shown
from ci_gen.base.files import decode, write_atomic
from ci_gen.base.text import short_hash
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.plan.layers import section

_ORIGINALS = ".originals"  # in the results folder; for each model config in use, its path and its content
_SKIP = ("ENV_VARS", "SKIP_PYTEST")
_RUNNERS_KEYS = (
    _SKIP,
    *(("MODEL_ARGS", key) for key in ("--exit-interval", "--save-interval", "trainer.max_steps")),
)


@contextlib.contextmanager
def guarding(files: Sequence[Path], model_config: Path | None, results: Path) -> Iterator[list[Path]]:
    """Gives a list that afterwards has each of the files that stays changed."""
    changed: list[Path] = []
    before = {path: _content(path) for path in files if path != model_config}
    try:
        with _original_of(model_config, results) if model_config else contextlib.nullcontext() as original:
            if model_config:
                before[model_config] = original
            yield changed
    finally:
        restore_definitions(results)
    for path, old in before.items():
        new = _content(path)
        if new != old and not (path == model_config and old and new and _is_runners_edit(old, new, path)):
            changed.append(path)


def restore_definitions(results: Path) -> None:
    """Puts back the model configs that no launcher uses any more, also after one was killed."""
    for record in (results / _ORIGINALS).glob("[!.]*"):
        with contextlib.suppress(FileNotFoundError, BlockingIOError), record.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink:
                path, original = _read_record(file, results)
                _undo(path, original)
                path.with_name(f"{path.name}.tmp").unlink(missing_ok=True)  # the runner's working copy
                record.unlink()
    with contextlib.suppress(OSError):
        (results / _ORIGINALS).rmdir()


def skip_comparison(model_config: Path) -> None:
    """Tells Megatron-LM's runner to read no golden. Only for a private copy of the code."""
    text = decode(model_config.read_bytes(), model_config)
    if section(_settings(model_config.read_bytes(), model_config), _SKIP[0]):
        write_atomic(model_config, _with_values(text, {_SKIP: 1}))


@contextlib.contextmanager
def _original_of(path: Path, results: Path) -> Iterator[bytes]:
    """Jobs that overlap share one record, and the last to end restores the file."""
    name = os.fsencode(os.path.relpath(path, results))
    record = results / _ORIGINALS / short_hash(os.fsdecode(name), 16)
    while True:
        draft = results / f".{os.urandom(6).hex()}.original"
        write_atomic(draft, name + b"\0" + path.read_bytes())
        with draft.open("rb") as own:
            fcntl.flock(own, fcntl.LOCK_SH)  # before others can see it
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                record.parent.mkdir(exist_ok=True)
                os.link(draft, record)
            draft.unlink()
            try:
                file = record.open("rb")
            except FileNotFoundError:
                continue
            with file:
                fcntl.flock(file, fcntl.LOCK_SH)
                if os.fstat(file.fileno()).st_nlink:  # else it was restored meanwhile
                    original = _read_record(file, results)[1]
                    _check_not_skipped(path, original)
                    yield original
                    return


def _read_record(file: IO[bytes], results: Path) -> tuple[Path, bytes]:
    name, _, content = file.read().partition(b"\0")
    return Path(os.path.normpath(results / os.fsdecode(name))), content


def _check_not_skipped(path: Path, original: bytes) -> None:
    if _SKIP in _runners_changes(original, path.read_bytes(), path):
        remedy = "Wait for that job, or give the cluster a 'workdir', where each job has its own copy."
        raise bad_input("a job that is running has set SKIP_PYTEST here", remedy, Position.of(path))


def _undo(path: Path, original: bytes) -> None:
    current = _content(path)
    if current is None or current == original:
        return
    if _is_runners_edit(original, current, path):
        write_atomic(path.resolve(), original)
    elif changes := _runners_changes(original, current, path):
        write_atomic(path.resolve(), _with_values(decode(current, path), changes))


def _is_runners_edit(original: bytes, current: bytes, path: Path) -> bool:
    """Whether nothing else differs but the layout, which the runner's yq changes too."""

    def meaning(content: bytes) -> tuple[Any, set[str]]:
        settings: dict[str, Any] = _settings(content, path)
        for name, key in changed:
            settings[name] = {own: value for own, value in section(settings, name).items() if own != key}
        return settings, set(re.findall(r"#.*\S", decode(content, path)))

    try:
        changed = _runners_changes(original, current, path)
        (old, old_comments), (new, new_comments) = meaning(original), meaning(current)
    except InputError:
        return False
    return bool(old == new) and old_comments == new_comments


def _runners_changes(original: bytes, current: bytes, path: Path) -> dict[tuple[str, str], Any]:
    """The old value of each key that now has a value which the runner gives it; None if it had none."""
    try:
        old, new = _settings(original, path), _settings(current, path)
    except InputError:
        return {}
    written = ("1", "2", "4", section(old, "MODEL_ARGS").get("--train-iters"))
    return {
        (name, key): section(old, name).get(key)
        for name, key in _RUNNERS_KEYS
        if (value := section(new, name).get(key, "")) in written and value != section(old, name).get(key, "")
    }


def _with_values(text: str, changes: dict[tuple[str, str], Any]) -> str:
    from ruamel.yaml import YAML

    yaml, edited = YAML(), io.StringIO()
    yaml.preserve_quotes = yaml.allow_duplicate_keys = True
    yaml.width = 10_000
    document = yaml.load(text)
    for (name, key), value in changes.items():
        if value is None:
            (document.get(name) or {}).pop(key, None)
        else:
            document[name][key] = yaml.load(str(value))
    yaml.dump(document, edited)
    return edited.getvalue()


def _settings(content: bytes, path: Path) -> dict[str, Any]:
    return parse_yaml(decode(content, path), shown(path), [])


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
