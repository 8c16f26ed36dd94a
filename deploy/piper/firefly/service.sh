# Usage: sh service.sh busy|restart|health RUN_FOLDER
#
# For a service whose supervisor starts it again when it exits. The service writes its process id to
# RUN_FOLDER/reason.pid once it is up, and each worker keeps one in RUN_FOLDER/worker-NAME.pid.

# Any status but 0 and 1 means "unknown", so a wrong folder is never taken for an idle service.
cd "${2:?give the folder of the pid files}" || exit 2

alive() {
    [ -s "$1" ] && kill -0 "$(cat "$1")" 2>/dev/null
}

case $1 in
busy)
    for file in worker-*.pid; do
        alive "$file" && exit 0
    done
    exit 1
    ;;
restart)
    # The file goes first, so that only the new process can pass the health check.
    if alive reason.pid; then
        # Whoever wrote the file must own the process, or root would end any process that it names.
        pid=$(cat reason.pid) && writer=$(stat -c %u reason.pid) || exit 2
        if [ "$writer" != 0 ] && [ "$writer" != "$(stat -c %u "/proc/$pid")" ]; then
            echo "reason.pid names a process of another user" >&2
            exit 2
        fi
        rm reason.pid && kill "$pid"
    fi
    ;;
health)
    alive reason.pid
    ;;
*)
    echo "unknown action $1; give busy, restart or health" >&2
    exit 2
    ;;
esac
