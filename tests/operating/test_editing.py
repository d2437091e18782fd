from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from treadle.config.editing import set_setting, unset_setting
from treadle.config.keys import load_variables, save_variable
from treadle.config.layers import Config
from treadle.config.sources import user_file
from treadle.core.errors import ConfigError

MINE = """\
# 我的设置
agent:  # the loop
    # enough for me
    step_limit: 5  # raised on Monday
    tools:
        - bash
    system_template: |
        # Not a comment
        Be brief.

# which model
model: {model_name: openai/gpt-4o}  # cheap
context:
#   keep: 0.1
"""
COMMENTS = ["# 我的设置", "# the loop", "# enough for me", "# raised on Monday", "# which model", "# cheap", "# keep"]
shared_home = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def write(text):
    user_file().parent.mkdir(parents=True, exist_ok=True)
    user_file().write_bytes(text.encode())


def read():
    return user_file().read_bytes().decode("utf-8-sig")


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_the_lines_of_the_setting_change(start, line_end):
    write(start + MINE.replace("\n", line_end))
    set_setting("agent.step_limit", 9)
    set_setting("agent.docs", "no")
    assert unset_setting("agent.tools")
    expected = MINE.replace(": 5", ": 9").replace("    tools:\n        - bash\n", "")
    assert read() == expected.replace("brief.\n", "brief.\n    docs: 'no'\n").replace("\n", line_end)


@pytest.mark.parametrize("text", ["", "# nothing yet", "{}", "---\n", "agent:", "{agent: {max_repeats: 6}}"])
def test_a_bare_file_takes_a_setting(text):
    write(text)
    set_setting("agent.step_limit", 9)
    assert Config().settings.agent.step_limit == 9
    assert ("# nothing yet" in read()) == ("#" in text)


@shared_home
@given(
    st.lists(
        st.tuples(
            st.sampled_from(
                ["agent.docs", "agent.system_template", "model.model_name", "model.model_kwargs.a.b", "run.task"]
            ),
            st.none() | st.text(min_size=1) | st.sampled_from(["yes", "1e3", "a\n\n b\n", "# x", "- a: b"]),
        ),
        max_size=4,
    )
)
def test_any_text_is_read_back_and_no_comment_is_lost(changes):
    write(MINE)
    for key, value in changes:
        unset_setting(key) if value is None else set_setting(key, value)
        found = yaml.safe_load(read())
        for part in key.split("."):
            found = (found or {}).get(part)
        assert found == value
    assert all(comment in read().replace("#   ", "# ") for comment in COMMENTS)


@shared_home
@given(
    st.lists(st.sampled_from(["agent:", "\n", "  ", "step_limit", ": ", "1", "&a ", "*a", "- ", "{", "}", "|", "#"]))
)
def test_any_file_is_changed_rightly_or_left_alone(pieces):
    write(text := "".join(pieces))
    with suppress(ConfigError):
        set_setting("agent.step_limit", 9)
    assert read() == text or Config().settings.agent.step_limit == 9


def test_a_change_that_an_alias_would_spread_is_refused():
    write(text := "environment:\n  env: &shared\n    A: b\n  deployment_extra_kwargs: *shared\n")
    with pytest.raises(ConfigError, match="config edit"):
        set_setting("environment.env.A", "c")
    assert read() == text


def test_a_linked_file_stays_linked(tmp_path):
    write("")
    user_file().rename(tmp_path / "dotfile.yaml")
    user_file().symlink_to(tmp_path / "dotfile.yaml")
    set_setting("agent.step_limit", 9)
    assert "step_limit: 9" in (tmp_path / "dotfile.yaml").read_text()


@pytest.mark.parametrize("value", ["it's", 'a "b" #c', "${HOME}", "C:\\new\\\\x", "ends\\", "钥匙"])
def test_a_variable_is_read_back_as_it_was_saved(value):
    save_variable("FIRST", value)
    save_variable("SECOND", "2")
    assert (load_variables()["FIRST"], load_variables()["SECOND"]) == (value, "2")
