# ci_gen_checkpoints FOLDER: prints the step and the path of each checkpoint, the shallowest first.
# Megatron-LM has iter_0000010, Hugging Face checkpoint-10, and Lightning epoch=0-step=10.ckpt.
ci_gen_checkpoints() {
  local path IFS=
  if [[ $ci_gen_checkpoint_glob ]]; then
    for path in "$1"/{,*/,*/*/,*/*/*/,*/*/*/*/}$ci_gen_checkpoint_glob; do
      [[ -e $path && $path =~ $ci_gen_checkpoint_regex ]] || continue
      echo "$((10#${BASH_REMATCH[${#BASH_REMATCH[@]} - 1]})) $path"
    done
    return 0
  fi
  local pattern='^(iter_|checkpoint-|.*step[=_-]?)([0-9]+)(.*\.ckpt)?$'
  for path in "$1"/{,*/,*/*/,*/*/*/,*/*/*/*/}{iter_*,checkpoint-*,*.ckpt}; do
    if [[ ${path##*/} =~ $pattern ]]; then echo "$((10#${BASH_REMATCH[2]})) $path"; fi
  done
}

# ci_gen_checkpoint FOLDER: prints the path of the checkpoint of $RESUME_STEP, if there is one.
ci_gen_checkpoint() {
  local step path
  while read -r step path; do
    if ((step == RESUME_STEP)); then echo "$path" && return; fi
  done <<<"$(ci_gen_checkpoints "$1")"
}

# ci_gen_rewind OUTPUT: makes the checkpoint of $RESUME_STEP the last one in $CHECKPOINT_LOAD_PATH.
ci_gen_rewind() {
  local found step path
  found=$(ci_gen_checkpoint "$CHECKPOINT_LOAD_PATH")
  # The first run's output is still to be judged, so a checkpoint in there is only copied.
  if [[ -z $found ]] && path=$(ci_gen_checkpoint "$1") && [[ $path ]]; then
    found=$CHECKPOINT_LOAD_PATH/${path##*/}
    [[ $ci_gen_checkpoint_glob != */* ]] || found=$CHECKPOINT_LOAD_PATH/${path#"$1"/}
    mkdir -p "${found%/*}"
    cp -R "$path" "$found"
  fi
  [[ $found ]] || ci_gen_no_checkpoint "$1"
  local folder=${found%/*} name=${found##*/}
  echo "ci-gen: rewinding to $name"
  while read -r step path; do
    if ((step > RESUME_STEP)); then rm -rf "$path"; fi
  done <<<"$(ci_gen_checkpoints "$CHECKPOINT_LOAD_PATH")"
  [[ -z $ci_gen_checkpoint_glob ]] || return 0
  case $name in
    iter_*) echo "$RESUME_STEP" >"$folder/latest_checkpointed_iteration.txt" ;;
    *=*) mv "$found" "$folder/${name//=/_}" ;; # Hydra would split the path there
  esac
  # Hugging Face carries its log over, and then a resumed run looks like one that started afresh.
  if path=$found/trainer_state.json && [[ -f $path ]]; then
    sed '/^  "log_history": \[$/,/^  \]/{/^    /d;}' "$path" >"$path~"
    mv "$path~" "$path"
  fi
}

# ci_gen_no_checkpoint OUTPUT: fails, and says what the first run saved instead of $RESUME_STEP's checkpoint.
ci_gen_no_checkpoint() {
  local step path saved=
  while read -r step path; do
    saved+=${step:+ $step}
  done <<<"$(ci_gen_checkpoints "$CHECKPOINT_LOAD_PATH" && ci_gen_checkpoints "$1")"
  [[ -z $saved ]] ||
    ci_gen_fail "the first run left no checkpoint of step $RESUME_STEP, only of$saved; save and keep it, or set RESUME_STEP"
  saved=$(cd "$CHECKPOINT_LOAD_PATH" && find . -maxdepth 3 -name '*[0-9]*' | sort | head -n 3)
  saved=${saved//$'\n'/, }
  ci_gen_fail "the first run left no ${ci_gen_checkpoint_glob:-iter_N, checkpoint-N or *step=N.ckpt} in" \
    "\$CHECKPOINT_SAVE_PATH${saved:+, which has ${saved//.\//}}; save there at step $RESUME_STEP," \
    "and for other names set CHECKPOINT_PATTERN, as in 'ckpt-{step}.pt'"
}
