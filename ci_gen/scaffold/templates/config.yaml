@folders@
scopes: # for rows that set no repeats or time limit
  mr: {n_repeat: 2, time_limit: 30m}
  nightly: {n_repeat: 5, time_limit: 30m}
  weekly: {n_repeat: 1, time_limit: 2h30m}

platforms:
  @platform@: {cluster: local} # 'local' is the machine that ci-gen runs on
  # gpu: {cluster: site}

# clusters:
#   site: {type: slurm, partition: gpu, runner_tags: [slurm-login]}

# Shell lines that put ci-gen on a CI job's PATH. Without them it must be there already.
@install@
