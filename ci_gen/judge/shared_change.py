"""Detects a change that comparing the two sides of --against cannot show, as one that reached them both."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ci_gen.base.errors import shown
from ci_gen.base.text import list_some
from ci_gen.metrics.series import Measurements
from ci_gen.plan.spec import BASE, JobSpec


def describe_shared_change(spec: JobSpec, output: Path) -> str | None:
    """Describe what the sides had in common although they should not have, or return None."""
    if spec.shared_change:
        return spec.shared_change

    if spec.changed_requirements and _installed_packages(output / BASE) == _installed_packages(output):
        names = list_some(spec.changed_requirements, 3)
        return f"{names} changed, but both sides ran with the same packages installed"

    listing = output / "shared-files"  # written by the run script
    if not listing.exists():
        return None
    files = listing.read_text(errors="replace").splitlines()
    if not files:
        return None
    names = list_some([shown(Path(name)) for name in files], 2)
    return f"the base wrote {names} outside its copy, and your side may have used that as a cache"


def describe_renamed_metric(
    base_runs: Sequence[Measurements], own_runs: Sequence[Measurements]
) -> str | None:
    """Describe a judged metric that seems to have had another name at the base, or return None.

    A metric that is merely new needs no comparison. One that takes another's place would escape it.
    """
    if not base_runs or not own_runs:
        return None
    base_names = [*base_runs[0].series, *base_runs[0].others]
    own_names = [*own_runs[0].series, *own_runs[0].others]
    added = [name for name in own_runs[0].series if name not in base_names]
    dropped = [name for name in base_names if name not in own_names]
    if not added or not dropped:
        return None
    return f"your side logs {list_some(added, 3)} where the base logs {list_some(dropped, 3)}"


def _installed_packages(output: Path) -> set[str]:
    """Return a line with the name and version of each package that any Python of one side reported."""
    packages = set()
    for report in (output / "environment").glob("python-*"):
        for line in report.read_text(errors="replace").splitlines():
            if line.startswith("package\t"):
                # Drop the digest, which differs between the sides if the project is installed as editable.
                packages.add(line.rpartition("\t")[0])
    return packages
