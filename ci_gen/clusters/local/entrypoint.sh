# The first process of a task's container.
# usage: entrypoint.sh SCRIPT FOLDER...  runs the script, and gives the user what it wrote in those folders.
#        entrypoint.sh "" FOLDER...      does only the latter, for a container that was killed.
script=$1 job=${0%/*}
shift

give_back() {
  local folder changed owner began=$job/.began
  owner=$(stat -c %u:%g "$0") || return
  # With a rootless engine, or a launcher that is root, the container's root is the user already.
  [[ $EUID == 0 && $owner != 0:* ]] || return 0
  # A little early, since some file systems and some versions of find know only whole seconds.
  touch -d "@$(($(stat -c %Y "$0") - 2))" "$began"
  for folder; do
    [[ $(stat -c %u "$folder") == "${owner%:*}" ]] || continue
    # A new file changes its folder's time. Other folders, which may hold a data set, are not listed.
    find "$folder" -xdev -type d -newer "$began" | while IFS= read -r changed; do
      find "$changed" -maxdepth 1 -user 0 -newer "$began" -exec chown -hR "$owner" {} +
    done
  done
  chown -hR "$owner" "$job"
}

signal_task() {
  # Only a container with its own process ids may signal all that it sees. With --pid=host, that is everything.
  if (($$ == 1)); then kill "-$1" -1; else kill "-$1" -- "-$task"; fi 2>/dev/null
}

# An image's own user may have packages in its home, although the task runs as root.
user=${ci_gen_image_user%%:*}
if [[ $user && $EUID == 0 && (${HOME:-/} == / || $HOME == /root) && -r /etc/passwd ]]; then
  while IFS=: read -r name _ id _ _ home _; do
    if [[ $user == "$name" || $user == "$id" ]]; then export HOME=$home; fi
  done </etc/passwd
fi

code=0
if [[ $script ]]; then
  set -m # so that the task has a process group of its own
  bash "$script" &
  task=$!
  set +m
  trap 'is_stopped=1; signal_task TERM' TERM
  wait "$task"
  code=$?
  if [[ $is_stopped ]]; then
    code=143
    for _ in {1..20}; do signal_task 0 && sleep 0.1 || break; done
  fi
  signal_task KILL
fi
trap '' TERM
give_back "$@" 2>/dev/null
if [[ $script ]]; then echo >>"$job/.given-back"; fi 2>/dev/null
exit "$code"
