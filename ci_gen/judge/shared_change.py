"""Detects a change that reached both sides of --against at once, so that comparing them cannot show it."""

from __future__ import annotations

from pathlib import Path

from ci_gen.base.errors import shown
from ci_gen.base.text import list_some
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


def _installed_packages(output: Path) -> set[str]:
    """Return a line with the name and version of each package that any Python of one side reported."""
    packages = set()
    for report in (output / "environment").glob("python-*"):
        for line in report.read_text(errors="replace").splitlines():
            if line.startswith("package\t"):
                # Drop the digest, which differs between the sides if the project is installed as editable.
                packages.add(line.rpartition("\t")[0])
    return packages
