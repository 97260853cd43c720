#!/usr/bin/env bash
# In a container the services listen on its own address, where the other containers reach them.
set -euo pipefail

export BIND_HOST="${BIND_HOST:-$(hostname -i | cut -d' ' -f1)}"
exec "$@"
