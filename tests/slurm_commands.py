"""A user's shell with Slurm's commands on its PATH: pilotfs's, or the real ones."""
import shlex

from harness import until


class Commands:
    def __init__(self, mount, is_real=False, cwd=None):
        self.mount, self.cwd = mount, cwd or mount.work
        self.env = dict(mount.env)
        if not is_real:
            shown = mount.shell('eval "$(pilotfs slurm-env "$Q")"; env -0').stdout
            self.env = dict(entry.split("=", 1) for entry in shown.split("\0") if entry)

    def run(self, line, **options):
        return self.mount.shell(line, **{"env": self.env, "cwd": self.cwd, **options})

    def lines(self, line, **options):
        return self.run(line, **options).stdout.splitlines()

    def refusal(self, line, **options):
        """What a command says that must fail, and print no result."""
        result = self.run(line, check=False, **options)
        assert result.returncode != 0 and result.stdout == "", result
        return result.stderr

    def submit(self, options, command="true"):
        return self.lines(f"sbatch --parsable {options} --wrap {shlex.quote(command)}")[0]

    def states(self, job):
        return [line.split()[0] for line in self.lines(f"sacct -XnP -o State -j {job}")]

    def until(self, job, *states):
        until(lambda: self.states(job) == list(states),
              lambda: f"{states} of {job}, which is {self.states(job)}")
        return job

    def until_empty(self):
        until(lambda: not self.lines("squeue -h"), lambda: f"the end of {self.lines('squeue -h')}")
