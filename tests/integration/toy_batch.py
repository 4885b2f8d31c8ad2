"""A batch system of three shell commands, for the `command` provider, that tests can break."""

# Job N is the file N.job, which holds a line for each of its processes once it has started: the
# pid, and the start time that tells it from a later process with that pid.
FUNCTIONS = """
started() { cut -d ' ' -f 22 "/proc/$1/stat" 2>/dev/null; }
living() {
    while read -r pid start; do
        [ "$(started "$pid")" != "$start" ] || echo "$pid"
    done <"$1.job"
}
"""
SUBMIT = """
echo "$PILOTFS_NAME" >>submissions
id=$(wc -l <submissions)
: >$id.job
if [ ! -e closed ]; then
    for _ in $(seq "$PILOTFS_NODES"); do
        setsid bash "$1" </dev/null >/dev/null 2>&1 &
        echo "$! $(started $! || echo ended)" >>$id.job
    done
fi
echo $id
"""
POLL = """
for id; do
    [ -e $id.job ] || continue
    [ -s $id.job ] || echo "$id queued the machine is full"
    for pid in $(living $id); do echo "$id running"; done
done
"""
CANCEL = """
for id; do
    for pid in $(living $id); do kill -- "-$pid" || true; done
    [ -s $id.job ] || rm $id.job
done
"""


class ToyBatch:
    """Jobs start at once, on this machine, unless it has been closed."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name, text in (("submit", SUBMIT), ("poll", POLL), ("cancel", CANCEL)):
            (folder / name).write_text(
                f'cd "${{0%/*}}"\necho >>{name}.calls\n[ ! -e {name}.fault ] || . ./{name}.fault\n'
                f"{FUNCTIONS}{text}")

    def add_site(self, mount, name="toy", **keys):
        commands = {key: f'bash {self.folder}/{key} "$@"' for key in ("submit", "poll", "cancel")}
        return mount.add_site(name, "command",
                              **{"cpus_per_node": 2, "poll_interval": "100ms", **commands, **keys})

    def close_queue(self):
        (self.folder / "closed").touch()

    def spoil(self, command, shell_text):
        """From now on the command runs this first, in the toy's folder."""
        (self.folder / "next").write_text(shell_text)
        (self.folder / "next").rename(self.folder / f"{command}.fault")

    def mend(self, command):
        (self.folder / f"{command}.fault").unlink()

    def hang(self, command):
        """Until it is mended."""
        self.spoil(command, f"while [ -e {command}.fault ]; do sleep 0.05; done")

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def calls(self, command):
        return len(self.lines(f"{command}.calls"))

    @property
    def submissions(self):
        return self.lines("submissions")

    @property
    def waiting(self):
        """The jobs that have neither started nor been cancelled."""
        return [path.stem for path in self.folder.glob("*.job") if not self.lines(path.name)]
