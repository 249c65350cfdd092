# Sourced by the other scripts: sets $root and $venv, and defines what installs into them.
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv
# Every test and every start of the proxy would otherwise compile the package again.
unset PYTHONDONTWRITEBYTECODE

find_python() {
    for candidate in python3 python3.13 python3.12 python3.11 python; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "contextengine needs Python 3.11 or later on PATH." >&2
    return 1
}

# ensure_venv [EXTRA]. Writes only to stderr, because `serve` owns stdout.
ensure_venv() {
    wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)
    [ "$(cat "$venv/.installed${1:+-$1}" 2>/dev/null)" = "$wanted $root" ] && return
    echo "Installing into $venv (once)..." >&2
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python)
        "$python" -m venv --clear "$venv" >&2
    fi
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint "$root/constraints.txt" --editable "$root${1:+[$1]}" >&2 </dev/null
    echo "$wanted $root" >"$venv/.installed${1:+-$1}"
}

# ensure_node_packages [FOLDER]. By default the reference servers, the TypeScript client and the conformance suite.
ensure_node_packages() {
    folder=$root/${1:-tests/node}
    wanted=$(cksum <"$folder/package.json")
    stamp=$folder/node_modules/.installed
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    (cd "$folder" &&
        npm install --no-package-lock --no-audit --no-fund --no-update-notifier --loglevel=error >&2)
    echo "$wanted" >"$stamp"
}

# Checked first, because the installs are slow and an older Node fails much later with an obscure error.
require_node_22() {
    node_version=$(node --version 2>/dev/null) || node_version=none
    case $node_version in
        v2[2-9].* | v[3-9][0-9].*) ;;
        *)
            echo "This needs Node 22 or later on PATH (found: $node_version)." >&2
            exit 2
            ;;
    esac
}
