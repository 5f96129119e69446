shopt -s extglob
trap 'exit 143' TERM # as in each side's script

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

# ci_gen_switch SIDE TURN: puts that side's files, with all that it built, where the code is. It may be repeated.
ci_gen_switch() {
  local sides=$ci_gen_copy/.ci-gen-sides current=$1 listed folders folder
  if ((${CI_GEN_TASK:-0} == 0)); then
    [[ ! -f $sides/current ]] || read -r current <"$sides/current"
    [[ $current == "$1" ]] || ci_gen_move "$ci_gen_copy" "$sides/$current" . || return
    echo "$1" >"$sides/next" && mv "$sides/next" "$sides/current" || return
    ci_gen_move "$sides/$1" "$ci_gen_copy" . && mkdir -p "$ci_gen_turns/$2" || return
  fi
  # Listing a folder, unlike testing for a file, gets past a network file system's cache.
  until listed=("$ci_gen_turns"/*) && [[ -d $ci_gen_turns/$2 ]]; do sleep 0.2; done
  IFS=: read -ra folders <<<"$ci_gen_mounted"
  for folder in "${folders[@]}"; do listed=("$ci_gen_copy/$folder"/*); done
}

# Variables that lead into the working tree's code, such as PYTHONPATH, lead to this side's.
ci_gen_follow_variables() {
  local name part parts up value
  for name in $(compgen -e); do
    [[ ${!name} == */* && ${!name} != *$'\n'* && $name != @(PWD|OLDPWD|HOME|ci_gen_*) ]] || continue
    IFS=: read -ra parts <<<"${!name}:"
    value=
    for part in "${parts[@]}"; do
      up=$part
      until [[ $up != /* || $up -ef $ci_gen_tree ]]; do up=${up%/*}; done
      if [[ $up == /* && -e $ci_gen_copy${part#"$up"} ]]; then part=$ci_gen_copy${part#"$up"}; fi
      value+=:$part
    done
    export "$name=${value#:}"
  done
}

# This side's packages come before those that are installed, which an editable install takes from the working tree.
ci_gen_follow_imports() {
  local folder python
  export ci_gen_imports=
  for folder in "${ci_gen_sources[@]}"; do ci_gen_imports+=$ci_gen_copy/$folder:; done
  # A command may name an environment in the working tree by its path.
  for python in "$(command -v python || command -v python3)" "$ci_gen_tree"/{,"$ci_gen_project"/}{*,.[!.]*}/bin/python; do
    [[ -x $python ]] || continue
    ci_gen_imports=$("$python" -c "$ci_gen_own_imports" "$ci_gen_tree" "$ci_gen_copy" "$ci_gen_imports") || return
  done
  folder=$ci_gen_imports$PYTHONPATH
  [[ -z $folder ]] || export PYTHONPATH=${folder%:}
}

# Comes just before each command, when its own variables are set and its environment is active.
ci_gen_before_command() {
  ci_gen_follow_variables && ci_gen_follow_imports || exit
}

# ci_gen_turn SIDE REPEAT WORDS
ci_gen_turn() (
  trap 'exit 143' TERM
  ((${CI_GEN_TASK:-0})) || echo "ci-gen: repeat $2 of $3"
  export CI_GEN_SIDE=$1
  ci_gen_switch "$1" "$1-$2" && ci_gen_follow_variables || exit
  "ci_gen_$1" "$2"
)
