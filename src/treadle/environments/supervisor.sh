# Starts a fresh shell for each command, and ends them all when its input closes.
#
# A shell reads this file from standard input, and then the calls that supervisor.py sends. That defines
# $_mark (starts each frame), $_tag (a variable that every command inherits), $_folder, `prepare` and `launch`.
# It is POSIX sh. Bash gives a command its own process group by job control, and other shells need setsid.

say() { printf '%s %s\n' "$_mark" "$*"; }

# hello INTERPRETER PATH: PATH is the agent's end of our input. If we can reach that, we can reach its other pipes.
hello() {
    exec 2>/dev/null 3>&1
    trap : HUP INT TERM PIPE
    trap finish EXIT
    _detach= _number= _job= _groups= _route=relay
    if [ -n "$BASH_VERSION" ]; then set -m; else _detach=setsid; fi
    [ "$2" -ef /proc/self/fd/0 ] && _route=direct
    if (prepare && command -v "$1" >/dev/null); then say ready $_route; else say missing; fi
}

# run NUMBER COMMAND [PIPE]: each command has its own pipe, so that no earlier job can write into its output.
run() {
    _number=$1
    if [ -n "$3" ]; then
        job "$@" </dev/null >"$3" &
    else
        job "$@" </dev/null | relay &
        _relay=$!
    fi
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
}

relay() {
    exec 4<&0
    trap 'kill -KILL $!' USR1
    cat <&4 &
    wait $! && { say end; return; }
    wait
    say end
    exec cat >/dev/null 3>&-
}

# release [PIPE]: from now on, what background jobs write to the command's pipe is read and dropped.
release() {
    if kill -0 "-$_job" || holding -q "$_tag=$_number." /proc/[0-9]*/environ; then say released held; else say released; fi
    if [ -n "$1" ]; then
        { cat <&4 >/dev/null 3>&- & } 4<"$1"
        say end
    else
        kill -USR1 "$_relay"
    fi
}

# The command is over. Remember the process groups that still have members.
settle() {
    set -- $_groups $_job
    _number= _job= _groups=
    for _group; do
        # A process with the number of a leader that has exited is a stranger.
        ! kill -0 "$_group" && kill -0 "-$_group" && _groups="$_groups $_group"
    done
}

# stop NUMBER
stop() {
    end_all "$_tag=$1." "${_job:+-$_job}" $_job
    say stopped
}

finish() {
    _running=$_job _was_busy=$_number _job=
    settle
    [ -n "$_was_busy$_groups" ] || has_strays || return 0
    _signalled=
    for _group in $_groups $_running; do _signalled="$_signalled -$_group"; done
    list_children $$
    end_all "$_tag=" "$_signalled" $_children
}

# end_all TAG GROUPS PID...: ends the groups, the processes, those that carry the tag, and their descendants.
end_all() {
    _wanted=$1 _signalled=$2
    shift 2
    _doomed=$(family "$@" $(tagged))
    kill -TERM $_signalled $_doomed # first, so that programs such as git remove their lock files
    for _try in 1 2 3 4 5 6 7 8 9 10; do
        [ -n "$(tagged)" ] || { [ ! -d /proc/self/task ] && kill -0 $_signalled; } || break
        sleep 0.05
    done
    for _try in 1 2 3 4 5 6 7 8 9 10; do
        kill -KILL $_signalled $_doomed
        _doomed=$(family $(tagged))
        [ -n "$_doomed" ] || break
    done
}

tagged() {
    for _file in $(holding "$_wanted" /proc/[0-9]*/environ); do
        _file=${_file#/proc/}
        echo "${_file%/*}"
    done
}

# holding [-q] TEXT FILE...: some builds of busybox need -z to read past a NUL, and the others refuse it.
holding() {
    grep -z . /dev/null
    if [ $? = 1 ]; then grep -zlsF "$@" /dev/null; else grep -lsF "$@" /dev/null; fi
}

family() {
    for _pid; do
        echo "$_pid"
        list_children "$_pid"
        family $_children
    done
}

list_children() {
    _children=
    for _list in /proc/"$1"/task/*/children; do
        _line=
        read -r _line <"$_list"
        _children="$_children $_line"
    done
}

# A job that left its group was adopted by one of our ancestors. To look only there is far quicker than `tagged`.
has_strays() {
    _at=$$ _files=
    while [ "$_at" -gt 1 ]; do
        read -r _line <"/proc/$_at/stat" || return 0
        set -- ${_line##*) }
        _at=$2
        [ -r "/proc/$_at/task/$_at/children" ] || return 0
        [ "$_at" = "$PPID" ] && [ "$_at" != 1 ] && continue
        list_children "$_at"
        for _pid in $_children; do _files="$_files /proc/$_pid/environ"; done
    done
    holding -q "$_tag=" $_files
}
