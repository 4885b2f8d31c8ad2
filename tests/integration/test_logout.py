"""The warning that systemd will end a mount at logout, with a stand-in for logind's busctl."""
import os

import pytest

from harness import PILOTFS, needs_root

SESSION = "0::/user.slice/user-7.slice/session-12.scope"
OLD_SESSION = "2:memory:/\n1:name=systemd:/user.slice/user-7.slice/session-c3.scope"
OWN_SCOPE = "0::/user.slice/user-7.slice/user@7.service/app.slice/run-r1.scope"
SERVICE = "0::/system.slice/cron.service"
KILLS = {"KillUserProcesses": "b true"}
CURE = "`loginctl enable-linger` once, and mount with `systemd-run --user --scope pilotfs mount"

BUSCTL = """#!/bin/bash
case $5 in
Kill*) object='/org/freedesktop/login1 org.freedesktop.login1.Manager' ;;
*) object="/org/freedesktop/login1/user/_$UID org.freedesktop.login1.User" ;;
esac
[ "$1 $2 $3 $4" = "get-property org.freedesktop.login1 $object" ] || exit 1
[ "${!5}" != hang ] || exec sleep 100
echo "${!5}"
"""
LOGIND = {"Name": 's "ann"', "Linger": "b false", "KillUserProcesses": "b false",
          "KillOnlyUsers": "as 0", "KillExcludeUsers": 'as 1 "root"'}


@pytest.mark.parametrize("group, logind, warning", [
    (SESSION, KILLS, CURE),
    (OLD_SESSION, {**KILLS, "Linger": "b true"}, CURE),
    (SESSION, {"KillOnlyUsers": 'as 2 "bo" "ann"'}, CURE),
    (SESSION, {}, None),
    (SESSION, {**KILLS, "KillOnlyUsers": 'as 1 "anna"'}, None),
    (SESSION, {**KILLS, "KillExcludeUsers": 'as 2 "root" "ann"'}, None),
    (SESSION, {**KILLS, "Name": "hang"}, None),
    (OWN_SCOPE, KILLS, "To keep it, run `loginctl enable-linger`"),
    (OWN_SCOPE, {**KILLS, "Linger": "b true"}, None),
    (SERVICE, KILLS, None),
])
def test_a_mount_warns_only_if_logout_will_end_it(new_mount, group, logind, warning):
    needs_root("show a process another cgroup")
    mount = new_mount()
    (mount.work / "cgroup").write_text(f"{group}\n")
    (mount.work / "busctl").write_text(BUSCTL)
    (mount.work / "busctl").chmod(0o755)
    mount.extra_env = {**LOGIND, **logind, "PATH": f"{mount.work}:{os.environ['PATH']}"}
    # exec keeps the process id, and so the file that is bound over its own.
    said = mount.command(
        ["unshare", "--mount", "bash", "-ec", """
            (mount --bind cgroup /proc/$BASHPID/cgroup
             exec "$0" mount "$Q" --listen 127.0.0.1)
            "$0" unmount "$Q"
         """, PILOTFS]).stderr
    assert warning in said if warning else said == ""
