# Sourced by the scripts beside it, which compile the same core many times over.
if ! command -v ccache >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y ccache
fi
# pip builds in a new folder each time; -P keeps the paths of its headers out of the cache's keys.
export CC="${CC:-ccache gcc -P}" CCACHE_NOHASHDIR=1
export CYTHON_CACHE_DIR="${CYTHON_CACHE_DIR:-$HOME/.cache/pgas-cython}"
