shopt -s extglob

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
  local sides=$ci_gen_code/.ci-gen-sides current=$1 listed folders folder
  if ((${CI_GEN_TASK:-0} == 0)); then
    [[ ! -f $sides/current ]] || read -r current <"$sides/current"
    [[ $current == "$1" ]] || ci_gen_move "$ci_gen_code" "$sides/$current" . || return
    echo "$1" >"$sides/next" && mv "$sides/next" "$sides/current" || return
    ci_gen_move "$sides/$1" "$ci_gen_code" . && mkdir -p "$ci_gen_turns/$2" || return
  fi
  # Listing a folder, unlike testing for a file, gets past a network file system's cache.
  until listed=("$ci_gen_turns"/*) && [[ -d $ci_gen_turns/$2 ]]; do sleep 0.2; done
  IFS=: read -ra folders <<<"$ci_gen_mounted"
  for folder in "${folders[@]}"; do listed=("$ci_gen_code/$folder"/*); done
}

# Variables that lead into the working tree's code, such as PYTHONPATH, lead to this side's.
ci_gen_follow_variables() {
  local name part parts value
  for name in $(compgen -e); do
    [[ ${!name} == *"$ci_gen_tree"* && ${!name} != *$'\n'* && $name != @(PWD|OLDPWD|HOME) ]] || continue
    IFS=: read -ra parts <<<"${!name}:"
    value=
    for part in "${parts[@]}"; do
      if [[ $part/ == "$ci_gen_tree"/* && -e $ci_gen_code${part#"$ci_gen_tree"} ]]; then
        part=$ci_gen_code${part#"$ci_gen_tree"}
      fi
      value+=:$part
    done
    export "$name=${value#:}"
  done
}

# This side's packages come before those that are installed, which an editable install takes from the working tree.
ci_gen_follow_imports() {
  local folder python
  ci_gen_imports=
  for folder in "${ci_gen_sources[@]}"; do ci_gen_imports+=$ci_gen_code/$folder:; done
  if python=$(command -v python || command -v python3); then
    ci_gen_imports=$("$python" -c "$ci_gen_own_imports" "$ci_gen_tree" "$ci_gen_code" "$ci_gen_imports") || return
  fi
  folder=$ci_gen_imports$PYTHONPATH
  [[ -z $folder ]] || export PYTHONPATH=${folder%:}
}

# ci_gen_turn SIDE REPEAT
ci_gen_turn() (
  ((${CI_GEN_TASK:-0})) || echo "ci-gen: repeat $2 of $3"
  export CI_GEN_SIDE=$1
  ci_gen_switch "$1" "$1-$2" && ci_gen_follow_variables && ci_gen_follow_imports || exit
  "ci_gen_$1" "$2"
)
