"""Runs a program in a terminal, types at it, and reads its screen."""

import fcntl
import os
import re
import select
import subprocess
import termios
import time

PROMPT = "\x1b[?2004h"  # The editor asks for bracketed paste once it is reading keys.
SEQUENCE = re.compile(r"\x1b\[([?0-9;]*) ?([A-Za-z])")
ROWS = 20


class Terminal:
    """A program on a pty."""

    def __init__(self, command, env, columns=60):
        self.pty, self.device = os.openpty()
        termios.tcsetwinsize(self.device, (ROWS, columns))
        self.process = subprocess.Popen(
            command,
            stdin=self.device,
            stdout=self.device,
            stderr=self.device,
            env=env,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self.output = b""
        self.seen = 0

    def type(self, keys):
        os.write(self.pty, keys.encode(errors="surrogateescape"))

    def wait_for(self, condition, what):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, f"no {what!r} in {self.output[self.seen :]!r}"
            if select.select([self.pty], [], [], 0.1)[0]:
                self.output += os.read(self.pty, 65536)

    def expect(self, text):
        self.wait_for(lambda: text.encode() in self.output[self.seen :], text)
        self.seen = self.output.index(text.encode(), self.seen) + len(text.encode())

    def say(self, keys):
        self.type(keys + "\r")
        self.expect("\x1b[?2004l")
        self.expect(PROMPT)

    def exit_status(self):
        while self.process.poll() is None:
            if select.select([self.pty], [], [], 0.05)[0]:
                self.output += os.read(self.pty, 65536)
        return self.process.returncode

    def lines(self):
        """What is left in view or in the scrollback, which the cursor cannot go back into."""
        lines, row, column = [""], 0, 0
        tokens = re.finditer(f"{SEQUENCE.pattern}|.", self.output.decode(errors="replace"), re.S)
        for token in tokens:
            count = int(token[1]) if (token[1] or "").isdigit() else 1
            match token[2], token[0]:
                case "A", _:
                    row = max(row - count, len(lines) - ROWS, 0)
                case "C", _:
                    column += count
                case "D", _:
                    column = max(column - count, 0)
                case "K", _:
                    lines[row] = "" if count == 2 else lines[row][:column]
                case "J", _:
                    lines[row:] = [lines[row][:column]] + [""] * (len(lines) - row - 1)
                case None, "\r":
                    column = 0
                case None, "\n":
                    row += 1
                    lines += [""] * (row + 1 - len(lines))
                case None, character:
                    line = lines[row].ljust(column)
                    lines[row] = line[:column] + character + line[column + 1 :]
                    column += 1
        return [line.strip() for line in lines if line.strip()]
