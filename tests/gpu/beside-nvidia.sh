# shellcheck shell=bash disable=SC2154
# For tests/gpu/run: the wrapper alone, against NVIDIA's runtime in its default mode.

# NVIDIA's runtime acts on `create` alone.
run_as_engine() {
  nvidia-container-runtime "$1" "$2" create "${@:4}" && runc "$1" "$2" start "${@: -1}" || return
  while runc "$1" "$2" state "${@: -1}" | grep -q '"running"'; do sleep 0.1; done
  runc "$1" "$2" delete "${@: -1}"
}

# The official image with the Vulkan, EGL and OpenCL loaders, and none of this host's vendor files.
graphical() {
  real
  rm -rf "${rootfs:?}"/{etc,usr/share}/{vulkan,glvnd,OpenCL}
  for package in "$files"/*.deb; do dpkg -x "$package" "$rootfs/loaders"; done
  echo /loaders/usr/lib/x86_64-linux-gnu >"$rootfs/etc/ld.so.conf.d/00-loaders.conf"
  chroot "$rootfs" ldconfig
  cp "$here/graphics.py" "$rootfs/"
}

# seen RUNTIME CAPABILITIES: what a container has, and what finds the GPU in it.
seen() {
  graphical
  # shellcheck disable=SC2016
  bundle "${official[@]}" "NVIDIA_DRIVER_CAPABILITIES=$2" -- /bin/sh -c \
    'for part in inventory vulkan egl opencl; do python3 /graphics.py $part; done; echo "int main() {}" | cc -xc - -lcuda -o /tmp/a 2>/dev/null && echo links'
  "$1" --root "$work/state" run --bundle "$work/bundle" "seen-$RANDOM" 2>&1 </dev/null | sort
}

# Some hosts have the driver's OpenCL library and not the file that registers it. /etc is private.
mkdir -p /etc/OpenCL/vendors
[ -e /etc/OpenCL/vendors/nvidia.icd ] || echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd
store ""
cudagate probe --refresh >/dev/null

for capabilities in compute,utility utility video graphics display all; do
  seen run_as_engine $capabilities >"$work/nvidia.txt"
  seen cudagate-runtime $capabilities >"$work/cudagate.txt"
  # An API that finds no GPU under NVIDIA's runtime sets no bar.
  lacking=$(comm -23 "$work/nvidia.txt" "$work/cudagate.txt" | grep -v 'finds 0')
  if [ -z "$lacking" ] && grep -q '^library libcuda.so.1$' "$work/nvidia.txt"; then
    passed=$((passed + 1))
    echo "ok    $capabilities: all $(wc -l <"$work/nvidia.txt") lines that NVIDIA's runtime gives"
  else
    failed=$((failed + 1))
    printf "FAIL  %s: only NVIDIA's runtime gives\n%s\n" $capabilities "$lacking"
  fi
done
echo "      NVIDIA's runtime: $(grep -E 'finds|^links' "$work/nvidia.txt" | paste -sd';')"
echo "      only under cudagate: $(comm -13 "$work/nvidia.txt" "$work/cudagate.txt" | paste -sd';')"
store "$work/store"
