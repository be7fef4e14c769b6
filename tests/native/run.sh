#!/usr/bin/env bash
# The native core's tests under the sanitizers, and on emulated processors.
# Usage, from the root and in the test environment: tests/native/run.sh [address|thread|no-avx|arm]...
# It needs Linux on x86-64 and Debian's qemu-user, g++-aarch64-linux-gnu and mmdebstrap.
set -euo pipefail

work=$PWD/build/test-native
python=$(python -c 'import os, sys; print(os.path.realpath(sys.executable))')
version=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
export TABMKIT_REFERENCES=$work/references PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 OMP_NUM_THREADS=1
tests=(-m pytest -q -x -s -p no:cacheprovider --confcutdir tests/native tests/native)

# build NAME [CMAKE OPTION]...: a copy of the package with its own core, in $work/NAME/src.
build() {
    local folder=$work/$1
    shift
    cmake -S . -B "$folder" -G Ninja -DCMAKE_BUILD_TYPE=Release -DTABMKIT_WERROR=ON \
        -DPython_EXECUTABLE="$python" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" \
        "$@" >/dev/null
    cmake --build "$folder" >"$folder/log" || { cat "$folder/log"; exit 1; }
    rm -rf "$folder/src"
    cp -r src "$folder/src"
    rm -f "$folder"/src/tabmkit/backends/native/_core.*
    cp "$folder"/_core.*so "$folder/src/tabmkit/backends/native/_core.so"
}

# With -S, an editable installation cannot take the copy's place.
sanitized() {
    local name=$1 library=$2 flags=$3
    shift 3
    build "$name" -DCMAKE_CXX_FLAGS="-fsanitize=$flags -fno-sanitize-recover=all" \
        -DCMAKE_CXX_FLAGS_RELEASE="-O1 -g1" "$@"
    # glibc frees a finished thread's local storage under a lock that ThreadSanitizer cannot see.
    echo race:_dl_deallocate_tls >"$work/suppressions"
    # ThreadSanitizer cannot cope with the address randomisation of recent kernels.
    setarch -R env ASAN_OPTIONS=detect_leaks=0 \
        TSAN_OPTIONS="halt_on_error=1 suppressions=$work/suppressions" \
        LD_PRELOAD="$(c++ -print-file-name="$library") $(c++ -print-file-name=libstdc++.so)" \
        PYTHONPATH="$work/$name/src:$packages" "$python" -S "${tests[@]}" -m "not allocation" \
        -k "${selection:-}"
}

arm_root() {
    rm -rf "$work/arm-root"
    mmdebstrap --quiet --variant=extract --architectures=arm64 --include="python$version,libstdc++6" \
        "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$work/arm-root"
    python -m pip install --quiet --target "$work/arm-root/packages" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        $(grep -hE '^(numpy|safetensors|pytest)==' requirements/{run,test}.txt)
}

# PyTorch's answers are computed once, here, and read back by the runs below.
mkdir -p "$TABMKIT_REFERENCES"
python "${tests[@]}" -k baseline

for run in ${*:-address thread no-avx arm}; do
    echo "== $run"
    case $run in
    address) sanitized address libasan.so address,undefined -DTABMKIT_EMULATE=ON ;;
    thread) selection="thread or pool or range or ctrl_c" sanitized thread libtsan.so thread ;;
    no-avx) qemu-x86_64 -cpu Nehalem "$(command -v python)" "${tests[@]}" \
        -k "every_ and not emulated" ;;
    arm)
        [ -d "$work/arm-root/packages" ] || arm_root
        build arm -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
        # On QEMU's default processor, NumPy's own products can come out as NaN.
        PYTHONPATH=$work/arm/src:$work/arm-root/packages \
            qemu-aarch64 -cpu cortex-a72 -L "$work/arm-root" \
            "$work/arm-root/usr/bin/python$version" -S "${tests[@]}" -m "not allocation"
        ;;
    *) echo "Unknown run $run." >&2 && exit 2 ;;
    esac
done
