# This comes first on PATH as python, python3 and torchrun, so that
# the observer is loaded even where a script sets PYTHONPATH anew.
program=${0##*/} options=() ignores_variables= ignores_folders=
# Takes its own folder off PATH, so that the real program is found.
PATH=:$PATH:
PATH=${PATH//":${0%/*}:"/:}
PATH=${PATH#:} && PATH=${PATH%:}

# -E and -I make Python ignore PYTHONPATH. They are taken out, and imitated with variables below.
# That needs the import watcher, which only a comparison between commits has.
while [[ $ci_gen_imports && $program == python* && $1 =~ ^-([bBdEiIOPqRsSuvx]*)([cmWX].*)?$ && $1 != - ]]; do
  flags=${BASH_REMATCH[1]} rest=${BASH_REMATCH[2]}
  shift
  [[ $flags != *[EI]* ]] || ignores_variables=1
  [[ $flags != *I* ]] || ignores_folders=1 flags+=s
  # Without its site module, Python loads no observer, and no installed package either.
  [[ $flags != *S* ]] || printf 'started\nisolated\n' >>"$ci_gen_imports"
  flags=${flags//[EI]/}
  [[ -z $flags$rest ]] || options+=("-$flags$rest")
  case $rest in
    W | X) options+=("$1") && shift ;;
    c* | m*) break ;;
  esac
done

PYTHONPATH=$ci_gen_hook${PYTHONPATH:+:$PYTHONPATH}
export PYTHONPATH
if [[ $ignores_variables ]]; then
  echo isolated >>"$ci_gen_imports"
  for name in $(compgen -e PYTHON); do
    export "ci_gen_hidden_$name=${!name}" # the observer puts it back, for the programs that this one starts
    unset "$name"
  done
  export PYTHONPATH=$ci_gen_hook
  [[ -z $ignores_folders ]] || export PYTHONSAFEPATH=1 ci_gen_hidden_PYTHONSAFEPATH=${ci_gen_hidden_PYTHONSAFEPATH-}
fi
exec "$program" "${options[@]}" "$@"
