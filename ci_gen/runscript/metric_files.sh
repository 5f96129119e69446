# ci_gen_keep_metrics OUTPUT FOLDER GLOB [FIRST-OUTPUT]: copies the metric files that lie beside the checkpoints
# in FOLDER to the run's output, since checkpoints are removed after the job. With no GLOB, it looks for the
# usual names, and only if the run's output is empty. FIRST-OUTPUT is that of the run which it resumed.
ci_gen_keep_metrics() (
  local name earlier size own
  local contents=("$2"/*)
  [[ -e $contents ]] || return 0
  if [[ $3 ]]; then own=$(ci_gen_metric_files "$1" "$3"); else own=$(find "$1" ! -type d); fi
  [[ -z $own ]] || return 0
  ci_gen_metric_files "$2" "$3" | while IFS= read -r name; do
    [[ -z $4 || $2/$name -nt $ci_gen_record.started ]] || continue
    mkdir -p "$1/$(dirname "$name")"
    earlier=${4:+$4/$name}
    if [[ -f $earlier ]] && size=$(wc -c <"$earlier") && head -c $((size)) "$2/$name" | cmp -s - "$earlier"; then
      # The resumed run has added to the first run's file. Only what it added is its own.
      if [[ $name == *.csv ]]; then head -n 1 "$earlier"; fi >"$1/$name"
      tail -c +$((size + 1)) "$2/$name" >>"$1/$name"
    else
      cp -R "$2/$name" "$1/$name"
    fi
  done
)

# ci_gen_metric_files FOLDER GLOB: prints the paths, from the folder, of the files that match or have a usual name.
ci_gen_metric_files() (
  cd "$1" || return 0
  if [[ $2 ]]; then
    shopt -s globstar 2>/dev/null
    IFS=
    for name in $2; do [[ ! -e $name ]] || echo "$name"; done
  else
    find . -type f \( -name '*tfevents*' -o -name '*.jsonl' -o -name '*.csv' \) -print
  fi
)
