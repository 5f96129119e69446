# These keep one version of the code from running anything of another, and note what they share all the same.
# $ci_gen_sides is the folder that holds both sides' copies. It is empty if there is only one side.

# Replaces the function in copy.sh.
ci_gen_before_command() {
  ci_gen_follow_variables
  ci_gen_own_caches
  if [[ $CI_GEN_SIDE == head && $ci_gen_sides ]] && ((CI_GEN_TASK == 0 && REPEAT <= 1)); then
    ci_gen_list_shared_folders >>"$ci_gen_scratch/shared-folders"
  fi
}

# ci_gen_after_command FUNCTION: runs after each command that succeeded. If it fails, so does the command.
ci_gen_after_command() {
  ci_gen_check_imports "$1" || return
  if [[ $1 == "$ci_gen_trainer" && -f $ci_gen_scratch/shared-folders ]] && ((CI_GEN_TASK == 0 && REPEAT == 1)); then
    ci_gen_note_shared_files
  fi
}

# Gives this side its own compiler caches. One that goes by a kernel's name or time could return the other's build.
ci_gen_own_caches() {
  local name caches=$ci_gen_scratch/caches
  [[ -z $ci_gen_sides ]] || caches=$ci_gen_sides/caches/$CI_GEN_SIDE
  for name in TORCH_EXTENSIONS_DIR TORCHINDUCTOR_CACHE_DIR PYTORCH_KERNEL_CACHE_PATH TRITON_CACHE_DIR \
    CUDA_CACHE_PATH CUPY_CACHE_DIR DG_JIT_CACHE_DIR FLASHINFER_WORKSPACE_BASE TILELANG_CACHE_DIR \
    CUTE_DSL_CACHE_DIR VLLM_CACHE_ROOT WARP_CACHE_PATH; do
    export "$name=$caches/$name"
  done
  # Setting these would switch a cache on, or move one out of the copy.
  for name in JAX_COMPILATION_CACHE_DIR NUMBA_CACHE_DIR PYTHONPYCACHEPREFIX; do
    [[ -z ${!name-} ]] || export "$name=$caches/$name"
  done
  [[ -d $PYTORCH_KERNEL_CACHE_PATH ]] || mkdir -p "$PYTORCH_KERNEL_CACHE_PATH"
}

# ci_gen_first_alone NAME COMMAND...: of the jobs that share a copy, one runs a set-up step first. The others
# wait, and then find its build up to date.
ci_gen_first_alone() {
  local lock=$ci_gen_sides/$CI_GEN_SIDE.lock finished=$ci_gen_sides/$CI_GEN_SIDE.$1
  shift
  if ((CI_GEN_TASK)) || [[ -e $finished ]] || ! type -P flock >/dev/null; then
    "$@"
    return
  fi
  exec 8>>"$lock"
  flock -n 8 2>/dev/null || { echo "ci-gen: waiting for another job's set-up step" && flock 8; }
  [[ ! -e $finished ]] || flock -u 8
  "$@" 8>&-
  : >"$finished"
  flock -u 8
}

# ci_gen_extend_observer FOLDER: adds the import watcher, the Python shim and any tracer to the observer's folder,
# so that each Python of the command records where it loads the project's modules from.
ci_gen_extend_observer() {
  export ci_gen_imports=$ci_gen_output/imports/${ci_gen_record##*/} ci_gen_own_scratch=$ci_gen_scratch
  mkdir -p "${ci_gen_imports%/*}"
  printf %s "$ci_gen_import_watcher" >"$1/extension-imports.py"
  ci_gen_install_shims "$1"
  # Only the judged runs are traced, and no set-up step.
  if [[ ${ci_gen_tracer-} && " ${FUNCNAME[*]} " == *" $ci_gen_trainer"?(+resumed)" "* ]]; then
    export ci_gen_trace=$ci_gen_output/trace
    mkdir -p "$ci_gen_trace"
    printf '%s\n' "$ci_gen_tracer" >"$1/extension-tracer.py"
  fi
}

# ci_gen_check_imports FUNCTION: fails if Python loaded a module of the project from outside this side's copy,
# or if the trainer left no record of its imports.
ci_gen_check_imports() {
  local kind name path seen= record=$ci_gen_output/imports/${ci_gen_record##*/}
  [[ ! -f $record ]] || while IFS=$'\t' read -r kind name path; do
    seen+=" $kind "
    [[ $kind == outside ]] || continue
    echo "ci-gen: Python loaded $name from $path, which is outside this commit's copy of the code." \
      "Uninstall it, or install it into \$WORKSPACE_PATH in a set-up step"
    return 1
  done <"$record"
  if [[ $1 == "$ci_gen_trainer" && $ci_gen_must_see && $seen != *" $ci_gen_must_see "* ]]; then
    echo "ci-gen: its Python left no record of where it loaded the project's modules from, so this may" \
      "not have been this commit's code. Start it without -I or -E, and keep \$PYTHONPATH in its PYTHONPATH"
    return 1
  fi
}

# Prints the folders that both sides can write to: linked ones, data caches, and those that the job names.
ci_gen_list_shared_folders() {
  local name folder own folders=("${ci_gen_named_folders[@]}")
  folders+=("${HF_DATASETS_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-${HOME-}/.cache}/huggingface}/datasets}")
  for name in DATA_CACHE_PATH "${ci_gen_named_variables[@]}"; do folders+=("${!name-}"); done
  for folder in "${folders[@]}"; do
    [[ $folder == /* && -d $folder && ! $folder -ef ${HOME-} && ! $folder -ef ${TMPDIR:-/tmp} ]] || continue
    for own in "$ci_gen_output" "$ci_gen_scratch" "$ci_gen_sides" "$ci_gen_copy"; do
      [[ $own/ != "${folder%/}"/* && $folder/ != "$own"/* ]] || continue 2
    done
    echo "$folder"
  done
}

# Lists the files in those folders that were written after the comparison began, and last before this side began.
# Such a file may be a cache of the base's results, which this side has then used.
ci_gen_note_shared_files() {
  local folder written limit=()
  if type -P timeout >/dev/null; then limit=(timeout 20); fi
  sort -u "$ci_gen_scratch/shared-folders" | while IFS= read -r folder; do
    # A new file changes its folder's time, so only those folders are listed. Others may hold millions.
    "${limit[@]}" find "$folder/" -maxdepth 5 -name __pycache__ -prune -o -type d -newer "$ci_gen_sides/began" -print |
      while IFS= read -r written; do
        find "$written" -maxdepth 1 -type f -newer "$ci_gen_sides/began" ! -newer "$ci_gen_scratch/began"
      done
  done 2>/dev/null | head -n 20 >"$ci_gen_output/shared-files"
  return 0
}

# ci_gen_begin_side REPEAT: marks the time at which this side's first repeat begins.
ci_gen_begin_side() {
  if ((CI_GEN_TASK == 0 && $1 == 1)); then : >"$ci_gen_scratch/began"; fi
}
