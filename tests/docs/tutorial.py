"""Takes the files, commands and expected output from a tutorial's page."""

import contextlib
import os
import re
import signal
import subprocess

from harness import ROOT, answer_ctrl_c, run


class Tutorial:
    def __init__(self, name):
        self.text = (ROOT / "docs/tutorials" / f"{name}.md").read_text()

    def replace(self, old, new):
        """Changes an address or a step count. It fails if the page no longer has that text."""
        assert old in self.text, f"the page does not have {old!r}"
        self.text = self.text.replace(old, str(new))

    def blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```$", self.text, re.M | re.S)

    def block(self, language, containing):
        found = [it for it in self.blocks(language) if containing in it]
        assert len(found) == 1, f"{len(found)} {language} blocks have {containing!r}"
        return found[0]

    def write_files(self, folder):
        """Saves each block whose first line is a comment with only a file's name."""
        for block in self.blocks(r"\w+"):
            if header := re.match(r"(?:#|//) (\S+\.\w+)\n", block):
                path = folder / header[1]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(block)

    def run(self, containing, cwd, **variables):
        """Runs the one block of commands that has that text. Returns stdout and stderr together."""
        script = "exec 2>&1\n" + self.block("sh", containing)
        return run("bash", "-ec", script, cwd=cwd, env=environment(variables)).stdout

    def start(self, processes, containing, cwd, log, **variables):
        """Starts such a block. Whatever is left of it is killed when `processes` closes."""
        with log.open("w") as file:
            process = subprocess.Popen(
                ["bash", "-ec", self.block("sh", containing)],
                cwd=cwd,
                env=environment({"OMP_NUM_THREADS": 1, **variables}),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                preexec_fn=answer_ctrl_c,
            )
        processes.enter_context(process)
        processes.callback(kill_group, process)
        return process

    def assert_shows(self, containing, output):
        """Each line of the page's sample must be in the output, apart from numbers and units."""
        printed = outline(output)
        for line in self.block("text", containing).splitlines():
            for part in line.split("..."):
                assert outline(part) in printed, f"{line!r} is not in:\n{output}"


def environment(variables):
    return {**os.environ, **{name: str(value) for name, value in variables.items()}}


def kill_group(process):
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def outline(text):
    """The text without what differs from run to run."""
    text = re.sub(r"\d+(?:[.,]\d+)*(?:e[-+]\d+)?(?: (?:[kMG]?B|m?s)\b)?", "0", text)
    return " ".join(text.split())
