trap 'exit 143' TERM # as in each side's script

# ci_gen_turn SIDE REPEAT FOLDER DESCRIPTION: runs one repeat of the side whose code is in that folder.
ci_gen_turn() (
  trap 'exit 143' TERM
  ((${CI_GEN_TASK:-0})) || echo "ci-gen: repeat $2 of $4"
  export CI_GEN_SIDE=$1 ci_gen_copy=$3
  if [[ $ci_gen_mounted ]]; then ci_gen_switch "$1" "$1-$2" || exit; fi
  ci_gen_follow_variables
  "ci_gen_$1" "$2"
)

# ci_gen_switch SIDE TURN: moves that side's files, with all that it built, to where the mounts show them.
# The first task does it, and the others wait for the folder that marks this turn.
ci_gen_switch() {
  local current=$1 listed folders folder
  if ((${CI_GEN_TASK:-0} == 0)); then
    [[ ! -f $ci_gen_sides/current ]] || read -r current <"$ci_gen_sides/current"
    [[ $current == "$1" ]] || ci_gen_move "$ci_gen_copy" "$ci_gen_sides/$current" . || return
    echo "$1" >"$ci_gen_sides/next" && mv "$ci_gen_sides/next" "$ci_gen_sides/current" || return
    ci_gen_move "$ci_gen_sides/$1" "$ci_gen_copy" . && mkdir -p "$ci_gen_turns/$2" || return
  fi
  # Listing a folder, unlike testing for a file, gets past a network file system's cache.
  until listed=("$ci_gen_turns"/*) && [[ -d $ci_gen_turns/$2 ]]; do sleep 0.2; done
  # $ci_gen_mounted has the mounted folders between colons. Listing them refreshes this node's view.
  IFS=: read -ra folders <<<"$ci_gen_mounted"
  for folder in "${folders[@]}"; do listed=("$ci_gen_copy/$folder"/*); done
}

# ci_gen_move FROM TO FOLDER: moves what FOLDER holds. A mounted folder itself stays, or its mount would go with it.
ci_gen_move() {
  local entry name
  mkdir -p "$2/$3" || return
  for entry in "$1/$3"/{*,.[!.]*,..?*}; do
    name=$3/${entry##*/}
    if [[ $name == ./.ci-gen-sides || ! (-e $entry || -L $entry) ]]; then
      continue
    elif [[ -d $entry && $ci_gen_mounted == *":$name:"* ]]; then
      ci_gen_move "$1" "$2" "$name" || return
    else
      mv "$entry" "$2/$name" || return
    fi
  done
}
