# The functions of every run script. The script's header has set:
#   ci_gen_root     the project's folder
#   ci_gen_output   what is brought back and judged
#   ci_gen_scratch  checkpoints and all else that is removed after the job
#   ci_gen_shared   1 if all tasks see the same folders
shopt -s extglob # a script that sets it is parsed before it can
# Bash runs a trap when its command has ended. So the trainer keeps its parents, by which Slurm may have to find it.
trap 'exit 143' TERM
export CI_GEN_TASK=${CI_GEN_TASK:-0} REPEAT=0 PYTHONUNBUFFERED=${PYTHONUNBUFFERED:-1}
export NODE_RANK=$((CI_GEN_TASK / TASKS_PER_NODE)) NUM_NODES=$NNODES
# torchrun takes these as the defaults of its options.
export PET_NNODES=$NNODES PET_NODE_RANK=$NODE_RANK PET_MASTER_ADDR=$MASTER_ADDR PET_MASTER_PORT=$MASTER_PORT
if ((GPUS_PER_NODE)); then export PET_NPROC_PER_NODE=$GPUS_PER_NODE; fi
export WORKSPACE_PATH=$ci_gen_scratch/workspace DATA_CACHE_PATH=${DATA_CACHE_PATH:-$ci_gen_scratch/data-cache}
mkdir -p "$ci_gen_output"/{logs,exit-codes} "$WORKSPACE_PATH" || exit
cd "$ci_gen_root" || exit

# ci_gen_fail MESSAGE: ends the phase with this reason.
ci_gen_fail() {
  echo "ci-gen: $*" >&2
  exit 1
}

# ci_gen_paths FOLDER: gives a run folders of its own.
ci_gen_paths() {
  export OUTPUT_PATH=$ci_gen_output/$1
  export TENSORBOARD_PATH=$OUTPUT_PATH/tensorboard INFERENCE_OUTPUT_PATH=$OUTPUT_PATH/inference.json
  export CHECKPOINT_SAVE_PATH=$ci_gen_scratch/$1/save CHECKPOINT_LOAD_PATH=$ci_gen_scratch/$1/load
  mkdir -p "$TENSORBOARD_PATH" "$CHECKPOINT_SAVE_PATH" "$CHECKPOINT_LOAD_PATH"
}

# Copies its input to the job's log and to the file $1, with every line of every secret hidden.
ci_gen_log() {
  local name line hidden values=()
  for name in "${ci_gen_secrets[@]}"; do
    while IFS= read -r line; do [[ -z $line ]] || values+=("$line"); done < <(printf '%s\n' "${!name}")
  done
  ((${#values[@]})) || exec tee "$1"
  if type -P perl >/dev/null; then
    LC_ALL=C perl -e "$ci_gen_hider" "${ci_gen_secrets[@]}"
  else
    ci_gen_hide "${values[@]}"
  fi | tee "$1"
}

# Does what ci_gen_hide does, a hundred times as fast. Its arguments are the names of the secrets.
ci_gen_hider='
  my @hidden = sort { length $b <=> length $a } grep { length } map { split /\n/, $ENV{$_} } @ARGV;
  my $text = "";
  binmode STDIN; binmode STDOUT; $| = 1;
  while (sysread STDIN, $text, 1 << 16, length $text) {
    $text =~ s/\Q$_\E/***/g for @hidden;
    my $held = 0; # the end of the text may be the start of a secret
    for my $secret (substr($text, -1) eq "\n" ? () : @hidden) {
      for my $size (reverse $held + 1 .. length($secret) - 1) {
        if (substr($text, -$size) eq substr($secret, 0, $size)) { $held = $size; last }
      }
    }
    print substr($text, 0, length($text) - $held, "");
  }
  print $text;
'

# ci_gen_hide TEXT...: copies its input with each TEXT hidden.
# A progress bar ends no line, so an unfinished line is passed on after a second.
ci_gen_hide() {
  local LC_ALL=C first rest text= held hidden size
  # Only a line that has begun is timed, since some versions of bash drop a byte that meets the timeout.
  while IFS= read -r -n 1 first; do
    rest=$'\n' held=
    if [[ $first ]] && IFS= read -r -t 1 rest; then rest+=$'\n'; fi
    text+=$first$rest
    for hidden; do text=${text//"$hidden"/***}; done
    [[ $text == *$'\n' ]] || for hidden; do
      for ((size = ${#hidden} - 1; size > ${#held}; size--)); do
        [[ $text != *"${hidden:0:size}" ]] || held=${hidden:0:size} # it may be the start of a secret
      done
    done
    printf %s "${text:0:${#text}-${#held}}"
    text=$held
  done
  printf %s "$text"
}

# ci_gen_run NAME FUNCTION [first-task|may-fail]: runs a phase with a log of its own, records its exit code,
# and waits for the other tasks. A failure ends the script, unless the phase may fail.
ci_gen_run() {
  local ci_gen_code=0 ci_gen_logger _
  local ci_gen_record=$ci_gen_output/exit-codes/$1.$CI_GEN_TASK
  if [[ $3 != first-task ]] || ((CI_GEN_TASK == 0 || !ci_gen_shared)); then
    if ((CI_GEN_TASK == 0)) && [[ $2 == step:* ]]; then echo "ci-gen: starting $1"; fi
    exec 3> >(ci_gen_log "$ci_gen_output/logs/$1.$CI_GEN_TASK.log")
    ci_gen_logger=$!
    (trap 'exit 143' TERM && set -e -o pipefail && "$2") </dev/null >&3 2>&3 3>&-
    ci_gen_code=$?
    if ((ci_gen_code == 0)) && declare -F ci_gen_after_command >/dev/null; then
      ci_gen_after_command "$2" >&3 2>&3 || ci_gen_code=1
    fi
    if [[ $2 == step:* ]] && declare -F "after:$2" >/dev/null; then "after:$2" >&3 2>&3; fi
    exec 3>&-
    # Waits for the log's end, but not for a process that the run left in the background.
    for _ in {1..300}; do
      kill -0 "$ci_gen_logger" 2>/dev/null || break
      sleep 0.01
    done
  fi
  echo "$ci_gen_code" >"$ci_gen_record~" && mv "$ci_gen_record~" "$ci_gen_record" || exit
  if ((ci_gen_code)) && [[ $3 != may-fail ]]; then
    echo "ci-gen: $1 exited with code $ci_gen_code on ${CI_GEN_NODE:-$HOSTNAME}"
    exit "$ci_gen_code"
  fi
  if ((ci_gen_shared && NNODES * TASKS_PER_NODE > 1)); then ci_gen_meet "$1" "$3"; fi
}

# ci_gen_meet NAME [may-fail]: waits until every task has ended this phase, and exits if one failed.
ci_gen_meet() {
  local records record code
  # Listing the folder, unlike testing for a file, gets past a network file system's cache.
  while records=("$ci_gen_output/exit-codes/$1".*[0-9]) && ((${#records[@]} < NNODES * TASKS_PER_NODE)); do
    sleep 0.2
  done
  for record in "${records[@]}"; do
    read -r code <"$record"
    [[ $code == 0 || $2 == may-fail ]] || exit "${code:-1}"
  done
}

# Like `wait`. With no argument, it fails if a background job does, unless a plain `kill` ended that.
ci_gen_wait() {
  local pid code
  (($# == 0)) || { builtin wait "$@"; return; }
  for pid in $(jobs -p); do
    builtin wait "$pid" && code=0 || code=$?
    ((code == 0 || code == 143)) || exit "$code"
  done
}

# Marks the point after which a failure is the command's own.
ci_gen_starting() {
  if declare -F ci_gen_before_command >/dev/null; then ci_gen_before_command; fi
  ci_gen_observe
  : >"$ci_gen_record.started"
}
