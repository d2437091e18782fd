# Starts a fresh shell for each command, and ends them all when its input closes.
#
# A shell reads ending.sh and this file from standard input, and then the calls that supervisor.py sends. That defines
# $_mark (starts each frame), $_tag (a variable that every command inherits), $_folder, `prepare` and `launch`.
# It is POSIX sh. Bash gives a command its own process group by job control, and other shells need setsid.

say() { printf '%s %s\n' "$_mark" "$*"; }

# hello INTERPRETER
hello() {
    exec 2>/dev/null 3>&1
    trap : HUP INT TERM PIPE
    trap finish EXIT
    _detach= _number= _job= _groups=
    if [ -n "$BASH_VERSION" ]; then set -m; else _detach=setsid; fi
    if (prepare && command -v "$1" >/dev/null); then say ready; else say missing; fi
}

# run NUMBER COMMAND: each command has its own pipe, so that no earlier job can write into its output.
run() {
    _number=$1
    job "$@" </dev/null | relay &
    _relay=$!
}

job() {
    trap : HUP INT TERM
    [ -n "$_detach" ] || set -m
    (
        cd "$_folder" || { say homeless >&3; exit; }
        say started "${BASHPID:-$(exec sh -c 'echo $PPID')}" >&3
        exec 2>&1 3>&-
        trap - INT QUIT
        prepare
        export "$_tag=$1."
        launch "$2"
    )
    say exit $?
    exec >&- # the relay need not wait for us to exit
}

relay() {
    exec 4<&0
    trap 'kill -KILL $!' USR1
    LC_ALL=C cat <&4 & # it starts sooner with no locale to load
    wait $! && { say end; return; }
    wait
    say end
    trap '' TERM # it outlasts its job, which may print as it tidies up
    exec cat >/dev/null 3>&-
}

# From now on, what background jobs write to the command's pipe is read and dropped.
release() {
    if kill -0 "-$_job" || holding -q "$_tag=$_number." /proc/[0-9]*/environ; then say released held; else say released; fi
    kill -USR1 "$_relay"
}

# The command is over. Remember the process groups that still have members.
settle() {
    set -- $_groups $_job
    _job= _groups=
    for _group; do is_occupied "$_group" && _groups="$_groups $_group"; done
}

# stop NUMBER
stop() {
    end_jobs "$_tag=$1." "" "$_job"
    say stopped
}

finish() {
    list_children $$
    end_jobs "$_tag=" "$_groups" "$_job" $_children
}
