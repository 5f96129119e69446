"""Says where a bisection could not see a change of the project's requirements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ci_gen.base.text import some
from ci_gen.bisect.probes import Probe, Prober
from ci_gen.bisect.question import BisectDecision
from ci_gen.plan.shared_changes import changed_requirements


def with_requirements_noted(
    decision: BisectDecision, prober: Prober, probes: Sequence[Probe]
) -> BisectDecision:
    """If the commits ask for other packages and all ran with the same, none of them can be cleared."""
    good, bad = prober.commits[0].hash, prober.commits[-1].hash
    old, new = (prober.working_tree.files_at(commit) or {} for commit in (good, bad))
    changed = changed_requirements(prober.project.config, good, old, new, bad)
    environments = [probe.result.environment for probe in probes if probe.runs]
    seen = {repr((one.image_id, one.packages)) for one in environments}
    if not changed or len(seen) != 1:
        return decision
    note = (
        f"{some(changed, 3)} changed between the two commits, but every run had the same packages installed, "
        "so that change was not tested. A set-up step can install each commit's own."
    )
    decision = replace(decision, notes=(*decision.notes, note))
    if decision.state.candidates:
        return decision
    return replace(decision, state=replace(decision.state, confidence=0.0))
