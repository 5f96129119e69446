"""Tells from a job's files whether something reached both sides of --against at once."""

from __future__ import annotations

from pathlib import Path

from ci_gen.base.errors import shown
from ci_gen.base.text import some
from ci_gen.plan.spec import BASE, JobSpec


def shared_change(spec: JobSpec, output: Path) -> str | None:
    """Describe what the sides had in common although they should not have, or return None."""
    if spec.shared_change:
        return spec.shared_change
    if spec.changed_requirements and installed_packages(output / BASE) == installed_packages(output):
        names = some(spec.changed_requirements, 3)
        return f"{names} changed, but both sides ran with the same packages installed"
    listing = output / "shared-files"  # written by the run script
    files = listing.read_text(errors="replace").splitlines() if listing.exists() else []
    if files:
        names = some([shown(Path(name)) for name in files], 2)
        return f"the base wrote {names} outside its copy, and your side may have used that as a cache"
    return None


def installed_packages(output: Path) -> set[str]:
    """Return a line for each package that any Python of one side reported."""
    lines = set()
    for report in (output / "environment").glob("python-*"):
        lines |= set(report.read_text(errors="replace").splitlines())
    # Installing an editable copy of the project gives each side's package another digest.
    return {line.rpartition("\t")[0] for line in lines if line.startswith("package\t")}
