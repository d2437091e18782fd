# The tools that fence a Ray cluster in, and the official reader of predictions.

if ! command -v ip >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends iproute2
fi

if [ ! -x "$CACHE/swebench/bin/swebench" ]; then
    .venv/bin/python -m venv "$CACHE/swebench"
    "$CACHE/swebench/bin/python" -m pip install -q swebench==5.0.2
fi
export TEST_SWEBENCH_PYTHON="$CACHE/swebench/bin/python"
