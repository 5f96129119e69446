"""All that can change the values that a job measures. When in doubt, a thing counts."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ci_gen import __version__
from ci_gen.base.checkout import Checkout
from ci_gen.base.files import read_text
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.clusters.settings import Site
from ci_gen.launch.prepare import Prepared
from ci_gen.plan.case_files import script_golden
from ci_gen.plan.reach import Reach
from ci_gen.results.names import LOCAL_RUN, run_id

# These differ from one terminal or login to the next, and those below from one pipeline to the next.
_OF_THE_LOGIN = re.compile(
    r"(CI_GEN|SSH|XDG|DBUS|GPG|SYSTEMD|VSCODE|TMUX|TERM|ITERM)(_.*)?|_|PWD|OLDPWD|SHLVL|HOSTNAME|TMPDIR"
    r"|COLUMNS|LINES|STY|WINDOW(ID)?|DISPLAY|INVOCATION_ID|JOURNAL_STREAM|NO_COLOR"
)
_OF_THE_PIPELINE = re.compile(
    r"(CI|GITLAB|GITHUB|GH|GCL|FF|RUNNER|ACTIONS|FUNCTIONAL_TEST)(_.*)?"
    r"|ACT|TRIGGER_PAYLOAD|Image(OS|Version)|PARENT_PIPELINE_ID"
)
_RULES = ("CHECKS", "DETERMINISTIC")


def inputs_of(prepared: Prepared, checkout: Checkout, reach: Reach, env: Mapping[str, str]) -> dict[str, str]:
    """By the words in which a message names each."""
    job, case, cluster = prepared.job, prepared.work.case, prepared.cluster
    script, is_exempt = prepared.script(Site("/code", "/output", "/scratch")), reach.exempt_for(job)
    # Megatron-LM's runner reads the model config itself, but knows nothing of our rules.
    own = prepared.edited_by_script if script_golden(job, None) else None
    settings = parse_yaml(read_text(own), own.name, []) if own else {}
    name = own and reach.name(own)
    inputs = {
        "ci-gen's version": __version__,
        "the code": checkout.digest(lambda file: file == name or is_exempt(file)),
        "the model config": repr({key: value for key, value in settings.items() if key not in _RULES}),
        "the command": script,
        "the cluster": repr((cluster.name, cluster.settings, job.platform)),
        "the image or the resources": repr(prepared.resources),
        "METRIC_SOURCE": repr(case.checks.source),
    }
    named = set(re.findall(r"\$\{?(\w+)", f"{script} {cluster.settings}")) - {"HOSTNAME", "PWD"}
    top = env.get("CI_PROJECT_DIR") or env.get("GITHUB_WORKSPACE") or str(checkout.root)  # differs by runner
    lasting = lasting_variables(env)
    for variable, value in env.items():  # a workload inherits them all
        if variable not in prepared.resources.secrets and (variable in named or variable in lasting):
            inputs[f"${variable}"] = value.replace(top, "")
    return inputs


def lasting_variables(env: Mapping[str, str]) -> dict[str, str]:
    patterns = (_OF_THE_LOGIN,) if run_id(env) == LOCAL_RUN else (_OF_THE_LOGIN, _OF_THE_PIPELINE)
    return {name: value for name, value in env.items() if not any(one.fullmatch(name) for one in patterns)}
