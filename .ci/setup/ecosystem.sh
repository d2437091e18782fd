# What a real Harbor job needs: treadle beside Harbor, and Docker with its compose plug-in.

source .ci/setup/environments.sh
source .ci/setup/formats.sh

if ! "$TEST_HARBOR_PYTHON" -c 'import sys, treadle; sys.exit(not treadle.__file__.startswith(sys.argv[1]))' "$PWD/" 2>/dev/null; then
    "$TEST_HARBOR_PYTHON" -m pip install --quiet -e .
fi

if [ ! -x "$CACHE/compose/bin/docker-compose" ]; then
    micromamba create --yes --quiet --prefix "$CACHE/compose" --channel conda-forge docker-compose docker-cli
fi
export TEST_DOCKER_COMPOSE="$CACHE/compose/bin/docker-compose"
