# Sourced by the other scripts. `use_environment FOLDER EXTRAS` makes a virtual environment in the
# checkout, installs the package when pyproject.toml has changed, and puts it first on the PATH.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
    for name in ${PYTHON:-} python3 python3.14 python3.13 python3.12 python3.11 python; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "error: Python 3.11 or later is needed; name it in \$PYTHON" >&2
    return 2
}

use_environment() {
    local folder=$root/$1 extras=$2 python stamp wanted
    stamp=$folder/installed-$extras
    wanted="$root $(cksum <"$root/pyproject.toml")"
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "installing into $folder" >&2
        if ! "$folder/bin/python" -m pip --version >/dev/null 2>&1; then
            python=$(find_python)
            "$python" -m venv --clear "$folder"
        fi
        "$folder/bin/python" -m pip install --quiet --disable-pip-version-check \
            --editable "${root}[$extras]" >&2
        echo "$wanted" >"$stamp"
    fi
    export PATH=$folder/bin:$PATH
}
