#!/usr/bin/env bash
# Installs the lowest version of each dependency that pyproject.toml allows, and runs the quick tests on them.
set -euo pipefail
cd "$(dirname "$0")/.."
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT

python3 -m venv "$place"
"$place/bin/python" - >"$place/lowest.txt" <<'END'
import tomllib
for line in tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]:
    print(line.replace(">=", "=="))
END
"$place/bin/pip" install -q uv
"$place/bin/uv" pip install -q --python "$place/bin/python" -r "$place/lowest.txt" -e ".[dev]"
# Old libraries warn of each other's ways.
"$place/bin/pytest" -q -n 2 -m "not slow" -o filterwarnings=ignore "$@"
