# Finds and ends what commands have started: by process group, by descent, and by a variable that they inherit (the tag).
# It is POSIX sh.

# end_jobs TAG LEFT RUNNING PID...: LEFT are the groups of finished commands, and RUNNING those of unfinished ones.
end_jobs() {
    _wanted=$1 _running=$3 _signalled=
    for _group in $2; do is_occupied "$_group" && _signalled="$_signalled -$_group"; done
    for _group in $_running; do _signalled="$_signalled -$_group"; done
    shift 3
    _doomed=$(family $_running "$@" $(tagged))
    [ -n "$_signalled$_doomed" ] || return 0
    kill -TERM $_signalled $(outsiders $_doomed) # first, so that programs such as git remove their lock files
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

# outsiders PID...: those in none of the groups of $_signalled, each once. A second SIGTERM would disturb a clean-up.
outsiders() {
    _covered="$_signalled "
    for _pid; do
        read -r _line <"/proc/$_pid/stat" || continue
        set -- ${_line##*) }
        case $_covered in *" -$3 "* | *" $_pid "*) continue ;; esac
        _covered="$_covered$_pid "
        echo "$_pid"
    done
}

# Whether a finished command's group still has members. A process with the number of its leader is a stranger.
is_occupied() { ! kill -0 "$1" && kill -0 "-$1"; }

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
