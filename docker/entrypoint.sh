#!/bin/sh
# Dataflow starts a worker with flags alone, meant for Beam's boot program. Anything else is a command.
case "${1:-}" in
  # The folder that Dataflow names for staged files belongs to root, and the last flag wins.
  --*) exec /opt/apache/beam/boot "$@" --semi_persist_dir=/tmp/beam ;;
  *) exec "$@" ;;
esac
