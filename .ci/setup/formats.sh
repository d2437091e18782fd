# The programs that judge our files: mini-swe-agent, Harbor (which needs a newer Python) and a browser.

if [ ! -x "$CACHE/mini/bin/mini" ]; then
    .venv/bin/python -m venv "$CACHE/mini"
    "$CACHE/mini/bin/python" -m pip install --quiet mini-swe-agent==2.4.6 'litellm<1.94'  # later ones break it
fi

# Version 1 runs on the libraries of version 2.
if [ ! -d "$CACHE/mini-v1/minisweagent" ]; then
    "$CACHE/mini/bin/python" -m pip install --quiet --no-deps --target "$CACHE/mini-v1" mini-swe-agent==1.15.0
fi

if [ ! -x "$CACHE/harbor/bin/harbor" ]; then
    micromamba create --yes --quiet --prefix "$CACHE/harbor" --channel conda-forge python=3.13 pip
    "$CACHE/harbor/bin/python" -m pip install --quiet harbor==0.26.0
fi

if ! command -v chromium >/dev/null || ! command -v ip >/dev/null; then
    apt-get update --quiet
    apt-get install --yes --quiet --no-install-recommends chromium iproute2
fi

export TEST_MINI_PYTHON="$CACHE/mini/bin/python"
export TEST_MINI_V1="$CACHE/mini-v1"
export TEST_HARBOR_PYTHON="$CACHE/harbor/bin/python"
