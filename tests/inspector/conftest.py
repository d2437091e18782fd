import time

import pexpect
import pyte
import pytest


class Viewer:
    """`treadle inspect` in a pseudo-terminal, and what its screen shows."""

    def __init__(self, cli, args):
        self.screen, self.raw = pyte.Screen(110, 30), ""
        self.stream = pyte.Stream(self.screen)
        self.child = pexpect.spawn(
            cli.program, ["inspect", *args], cwd=cli.work, env=cli.env(None), dimensions=(30, 110), encoding="utf-8"
        )

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def shows(self, *texts, without=None):
        deadline = time.monotonic() + 40
        while not all(text in self.text for text in texts) or (without and without in self.text):
            assert time.monotonic() < deadline, f"waiting for {texts}, without {without!r}:\n{self.text}"
            try:
                data = self.child.read_nonblocking(100_000, 0.1)
            except pexpect.TIMEOUT:
                continue
            self.raw += data
            self.stream.feed(data)
        return self

    def press(self, keys, *texts, without=None):
        self.child.send(keys)
        return self.shows(*texts, without=without)


@pytest.fixture
def inspect(cli):
    viewers = []

    def start(*args):
        viewers.append(Viewer(cli, args))
        return viewers[-1]

    yield start
    for viewer in viewers:
        viewer.child.close(force=True)
