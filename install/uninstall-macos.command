#!/bin/sh
# Finder runs a file with this ending on a double-click.
exec sh "$(dirname "$0")/uninstall.sh"
