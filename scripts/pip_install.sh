#!/usr/bin/env bash
# Installs quietly into the environment given as $1, with signs of life: pip says nothing while it unpacks.
venv=$1 && shift
(while sleep 20 </dev/null >/dev/null 2>&1; do echo "still installing, after $((waited += 20)) s"; done) &
trap 'kill $!' EXIT
"$venv/bin/pip" install --quiet --disable-pip-version-check -c constraints.txt "$@"
