#!/bin/sh
# Installs sar-detect for this user on Linux or macOS, with a shortcut. Usage: sh install.sh [WHEEL]
set -eu
trap '[ $? = 0 ] || echo "sar-detect was NOT installed. The lines above say why." >&2' EXIT
unset CDPATH
export UV_INSTALL_DIR="$HOME/.local/bin"
user_path=$PATH
PATH=$PATH:$UV_INSTALL_DIR

if [ $# = 0 ]; then
    cd "$(dirname "$0")/.."
    set -- --no-binary-package sar-detect .
else
    cd "$(dirname "$1")"
    set -- "./$(basename "$1")"
fi

if ! command -v uv >/dev/null; then
    address=https://astral.sh/uv/install.sh
    installer=$(curl -fsSL "$address" || wget -qO- "$address")  # Ubuntu comes without curl
    echo "$installer" | PATH=$user_path sh
fi
uv tool install --python 3.12 --no-cache --no-build --reinstall-package sar-detect "$@"
PATH=$user_path "$(command -v uv)" tool update-shell --quiet 2>/dev/null || true  # the shortcut needs no PATH
"$(uv tool dir --bin)/sar-detect" shortcut
echo "sar-detect is installed. Start it with its shortcut; it needs no internet from now on."
