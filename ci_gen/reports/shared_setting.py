"""A setting that the failing tests have and the passing ones lack, where chance does not explain it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ci_gen.base.text import some
from ci_gen.reports.escaping import one_line
from ci_gen.results.result import Result

_BY_CHANCE = 0.02  # how often failures that fall at random may get an explanation
_EXCEPTIONS = 0.25  # passing tests that have it too, for each failing one

Trait = tuple[str, str | None, bool]  # a name; its value, or None for any; whether the job has it


def shared_setting(failing: Sequence[Result], passing: Sequence[Result]) -> str:
    """A sentence, or nothing."""
    passing = [result for result in passing if result.settings]
    tests = len(set(map(_test_of, failing)))
    if tests < 2 or not passing or not all(result.settings for result in failing):
        return ""
    everyone = [*failing, *passing]
    holders: dict[Trait, set[int]] = {}
    for number, result in enumerate(everyone):
        for name, value in result.settings.items():
            holders.setdefault((name, value, True), set()).add(number)
            holders.setdefault((name, None, True), set()).add(number)
    for name in dict.fromkeys(name for name, _, _ in holders):
        holders[name, None, False] = set(range(len(everyone))) - holders[name, None, True]
    splits: dict[frozenset[int], list[Trait]] = {}
    for trait, numbers in holders.items():
        splits.setdefault(frozenset(numbers), []).append(trait)

    # One test in several environments or on several platforms is one piece of evidence, not several.
    test_of = list(map(_test_of, everyone))
    chances = {}
    for split in splits:
        inside = len({test_of[number] for number in split})
        outside = len({test for number, test in enumerate(test_of) if number not in split})
        if inside >= tests and outside:
            chances[split] = math.comb(inside, tests) / math.comb(inside + outside, tests)
    fitting = [split for split in chances if split.issuperset(range(len(failing)))]
    best = min(fitting, key=chances.__getitem__, default=None)
    if best is None or (also := len(best) - len(failing)) > _EXCEPTIONS * len(failing):
        return ""
    # Every setting that could have fitted as well has had its chance to.
    if sum(chance for chance in chances.values() if chance <= chances[best]) > _BY_CHANCE:
        return ""
    return f"all {len(failing):,} {_words(splits[best])}; {also or 'none'} of the {len(passing):,} that pass"


def _test_of(result: Result) -> str:
    where = f"/{result.settings.get('environment')}/{result.settings.get('platform')}"
    return result.id.replace(where, "", 1)


def _words(traits: Sequence[Trait]) -> str:
    """Settings that go together in every job are named together."""
    had = {name: value for name, value, has in sorted(traits, key=lambda one: one[1] is not None) if has}
    if not had:
        return f"lack {some((f'`{one_line(name)}`' for name, _, _ in traits), 3)}"
    texts = (
        f"{name}{(' ' if name.startswith('-') else '=') + value if value else ''}"
        for name, value in had.items()
    )
    return f"have {some((f'`{one_line(text)}`' for text in texts), 3)}"
