# Sourced by the scripts beside it. Leaves the shell in $scratch/source, a copy of the working tree
# with nothing built, and removes $scratch on exit.
checkout=$(cd "$(dirname "$0")/.." && pwd)
. "$checkout/.ci/caches.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT TERM
unset PYTHONPATH VIRTUAL_ENV

mkdir "$scratch/source"
cd "$checkout"
git ls-files -z --cached --others --exclude-standard |
    tar --create --null --files-from=- --ignore-failed-read | tar --extract -C "$scratch/source"
cd "$scratch/source"

# with NAME COMMAND...: run a command of the virtual environment $scratch/NAME, as if activated.
with() {
    bin=$scratch/$1/bin
    shift
    PATH=$bin:$PATH "$@"
}
