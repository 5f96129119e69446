# Rewrites the paths in exported variables, such as PYTHONPATH, that lead into the working tree ($ci_gen_tree),
# so that they lead into its copy ($ci_gen_copy).
ci_gen_follow_variables() {
  local name part parts up twin value
  for name in $(compgen -e); do
    [[ ${!name} == */* && ${!name} != *$'\n'* ]] || continue
    case $name in PWD | OLDPWD | HOME | ci_gen_*) continue ;; esac
    IFS=: read -ra parts <<<"${!name}:"
    value=
    for part in "${parts[@]}"; do
      # Goes up from the path until it reaches the working tree, by whatever link, or runs out.
      up=$part
      until [[ $up != /* || $up -ef $ci_gen_tree ]]; do up=${up%/*}; done
      twin=$ci_gen_copy${part#"$up"}
      # What the copy only links to, such as a virtual environment, keeps its own path.
      if [[ $up == /* && -e $twin && ! $twin -ef $part ]]; then part=$twin; fi
      value+=:$part
    done
    export "$name=${value#:}"
  done
}

# ci_gen_starting calls this just before each command, when its own variables are set and its environment is active.
ci_gen_before_command() {
  ci_gen_follow_variables
}
