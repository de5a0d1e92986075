#!/bin/sh
# Removes sar-detect, its shortcuts and its cache on Linux or macOS. Searches are kept.
set -eu
PATH=$PATH:$HOME/.local/bin
"$(uv tool dir --bin)/sar-detect" shortcut --remove
uv tool uninstall sar-detect
rm -rf "${XDG_CACHE_HOME:-$HOME/.cache}/sar-detect" "$HOME/Library/Caches/sar-detect"
echo "sar-detect is removed. Your searches are still in Documents."
