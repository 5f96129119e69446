# Prints the model of this machine's CPU.
ci_gen_cpu() {
  local key value
  [[ -r /proc/cpuinfo ]] || { sysctl -n machdep.cpu.brand_string 2>/dev/null; return 0; }
  while IFS=$'\t:' read -r key value; do
    [[ $key == 'model name' ]] && echo "${value# }" && return
    [[ $key == 'CPU part' ]] && echo "$HOSTTYPE part$value" && return
  done </proc/cpuinfo
  echo "$HOSTTYPE"
}

# ci_gen_ask_python NAME PROGRAM: runs the observer in that Python, in case the command itself never loads it.
ci_gen_ask_python() {
  local program start=
  program=$(type -P "$2") || return 0
  # A wrapper script may do anything with its arguments. A version manager's shim only starts Python.
  read -r -n 2 start <"$program" || :
  [[ $start != '#!' || $program == */shims/* ]] || return 0
  "$program" -c "$ci_gen_observer" >"$ci_gen_observed/$1" 2>/dev/null || rm -f "$ci_gen_observed/$1"
}

# ci_gen_install_shims HOOK: puts wrappers first on PATH, which load the observer whatever PYTHONPATH then is.
ci_gen_install_shims() {
  local name
  [[ -d $1/bin ]] || mkdir "$1/bin"
  for name in python python3 torchrun; do
    type -P "$name" >/dev/null || continue
    printf '#!%s\n%s\n' "$BASH" "$ci_gen_python_shim" >"$1/bin/$name"
    chmod +x "$1/bin/$name"
  done
  [[ $PATH == "$1/bin:"* ]] || PATH=$1/bin:$PATH # each check that needs them calls this
}

# Succeeds unless the test says that it means to run other code than the checkout's.
ci_gen_must_check_code() {
  local setting=${CI_GEN_TEST_INSTALLED-}
  [[ ! ${setting,,} =~ ^(1|true|yes|on)$ ]]
}

ci_gen_is_python_project() {
  [[ -f $ci_gen_root/pyproject.toml || -f $ci_gen_root/setup.py || -f $ci_gen_root/setup.cfg ]]
}

# Installs the observer as sitecustomize, so that each Python that the command starts records an uncaught
# exception, and in the first task its packages too.
ci_gen_observe() {
  local hook=$ci_gen_scratch/.observer/$CI_GEN_TASK number=0 program
  export ci_gen_exceptions=$ci_gen_record.exceptions ci_gen_hook=$hook
  unset ci_gen_python
  [[ -d $hook ]] || mkdir -p "$hook"
  printf %s "$ci_gen_observer" >"$hook/sitecustomize.py"
  if ((CI_GEN_TASK == 0)); then
    export ci_gen_observed=$ci_gen_output/environment
    if [[ ! -d $ci_gen_observed ]]; then
      mkdir -p "$ci_gen_observed"
      ci_gen_cpu >"$ci_gen_observed/cpu"
    fi
  fi
  if ((CI_GEN_TASK == 0 && REPEAT <= 1)); then
    for program in "${ci_gen_pythons[@]}"; do
      [[ $program != python ]] || type -P python >/dev/null || program=python3
      ci_gen_ask_python "asked-$((++number))" "$program"
    done
  fi
  if [[ ${ci_gen_installed_copy_check-} ]] && ci_gen_must_check_code && ci_gen_is_python_project; then
    export ci_gen_project_root=$ci_gen_root ci_gen_other_code=$ci_gen_record.other-code
    printf %s "$ci_gen_installed_copy_check" >"$hook/extension-installed-copy.py"
    [[ -z ${ci_gen_python_shim-} ]] || ci_gen_install_shims "$hook"
  elif [[ -f $hook/extension-installed-copy.py ]]; then
    rm "$hook/extension-installed-copy.py" # an earlier step's
  fi
  if declare -F ci_gen_extend_observer >/dev/null; then ci_gen_extend_observer "$hook"; fi
  # A script that reads the variable may do something else when it finds it set.
  if [[ ${PYTHONPATH-} ]] || ((!ci_gen_reads_pythonpath)); then
    printf -v PYTHONPATH %s "$hook${PYTHONPATH:+:$PYTHONPATH}"
    export PYTHONPATH
  fi
}
