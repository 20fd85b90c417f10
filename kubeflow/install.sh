#!/bin/sh
# The image's install steps. Run as root, from the repository's root, on Debian 13.
set -eu
apt-get update
apt-get install --yes --no-install-recommends ca-certificates g++ python3 python3-dev python3-venv
python3 -m venv /opt/venv
/opt/venv/bin/pip install --no-cache-dir uv==0.14.0
/opt/venv/bin/uv pip install --no-cache --python /opt/venv/bin/python --compile-bytecode --no-deps \
    --requirement requirements/image.txt .
apt-get purge --yes --autoremove g++ python3-dev
rm -rf /var/lib/apt/lists/*
useradd --uid 1000 --create-home augreg
cp -r kubeflow/plugins /opt/plugins
