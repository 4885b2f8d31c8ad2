#!/bin/sh
# usage: client.sh MOUNT      Submits a job, waits, prints its output and forgets it.
set -e
job=$1/jobs/from-shell
# Unlike echo, cat passes on all that this shell has exported, and fails if the text is not valid.
cat > "$job.job" <<'END'
command = expr 6 "*" 7
END
[ "$(cat "$job/wait")" = "done" ] || { cat "$job/why" >&2; exit 1; }
cat "$job/stdout"
rm "$job.job"
