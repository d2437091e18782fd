import pytest
from support.terminal import Terminal


class Viewer(Terminal):
    def shows(self, *texts, without=None):
        def is_shown():
            screen = "\n".join(self.screen.display)
            return all(text in screen for text in texts) and not (without and without in screen)

        self.until(is_shown, 40)
        return self

    def press(self, keys, *texts, without=None):
        super().press(keys)
        return self.shows(*texts, without=without)


@pytest.fixture
def inspect(cli):
    viewers = []

    def start(*args):
        viewers.append(Viewer(cli, None, ["inspect", *args], columns=110))
        return viewers[-1]

    yield start
    for viewer in viewers:
        viewer.close()
