# Container engines, the sandbox, and the static programs that test images are made of.

environment_packages=(docker.io podman runc bubblewrap busybox-static bash-static git procps python3)
if ! dpkg -s "${environment_packages[@]}" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${environment_packages[@]}"
fi

if [ ! -x "$CACHE/apptainer/bin/apptainer" ]; then
    micromamba create -y -q -p "$CACHE/apptainer" -c conda-forge apptainer
fi
export TEST_APPTAINER="$CACHE/apptainer/bin/apptainer"
