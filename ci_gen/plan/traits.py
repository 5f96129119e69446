"""What sets a job apart from others, in words. A report looks among them for what its failures share."""

from __future__ import annotations

import re

from ci_gen.plan.case import Case
from ci_gen.plan.job import Job

_LONGEST = 80
# Declared secrets never get this far, but one may have been written into a model config.
_SECRET = re.compile(r"(token|key|pat|pwd|pass|credentials?|auth)\b|secret|passw|://[^/]*@", re.I)


def traits_of(job: Job, case: Case, image: str | None) -> dict[str, str]:
    """Values are as written, with no variable expanded. An empty one says only that the setting is there."""
    traits = {axis: value for axis, value in job.row.items() if axis in job.block.id_axes}
    traits |= {"model": job.model, "environment": job.environment, "platform": job.platform.name}
    traits |= {"nodes": str(job.nodes), "gpus": str(job.gpus), "TEST_TYPE": case.kind.value}
    traits |= {"image": image} if image else {}
    for step in case.steps:
        settings = [step.settings.get("MODEL_ARGS") or {}, step.settings.get("ENV_VARS") or {}]
        settings += (one.get("flags") or {} for one in (step.settings.get("FLAG_SETS") or {}).values() if one)
        for name, value in (item for one in settings for item in one.items()):
            text = " ".join(map(str, value)) if isinstance(value, list) else str(value or "")
            is_hidden = len(text) > _LONGEST or _SECRET.search(f"{name} {text}".replace("_", " "))
            traits[name] = "" if is_hidden or (name.startswith("-") and text == "true") else text
    return {str(name): str(value) for name, value in traits.items()}
