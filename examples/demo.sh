#!/bin/sh
# The main job through the command line. Usage: sh examples/demo.sh [FOLDER]
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:-.}"
cd "${1:-.}"

run() {
    printf '\n$ %s\n' "$*"
    "$@"
}

python "$examples/demo_data.py"
run tabmkit fit train.csv --target diagnosis -o tumours.tabm
run tabmkit evaluate tumours.tabm test.csv
run tabmkit predict tumours.tabm new.csv --keep id -o predictions.csv
run head -n 6 predictions.csv
printf '\nThe tables, the model and its predictions are in %s\n' "$PWD"
