# Images and bundles for the real-GPU test and the benchmark. Source this as root: it runs the
# calling script again in a private mount namespace, so that nothing on the machine changes.

if [ -z "${IN_OWN_NAMESPACE:-}" ]; then
  [ "$(id -u)" = 0 ] || { echo "this needs root" >&2; exit 2; }
  IN_OWN_NAMESPACE=1 exec unshare --mount --propagation private "$0" "$@"
fi
work=$(mktemp -d /var/tmp/cudagate.XXXXXX)
mount -t tmpfs -o mode=755 tmpfs "$work"
trap 'umount -l "$work"; rmdir "$work"' EXIT
rootfs=$work/rootfs
mkdir "$work/bin" "$work/bundle" "$rootfs"
export PATH=$work/bin:$PATH

# The root filesystem of an official CUDA 13 image with PyTorch, JAX, CuPy and Numba on its PATH.
cuda_image=${CUDA_IMAGE:-/}
image_path=${CUDA_IMAGE_PATH:-$PATH}

# overlay LOWER: makes $rootfs a new writable layer over LOWER.
overlay() {
  umount -l "$rootfs" 2>/dev/null || true
  layer=$(mktemp -d "$work/layer.XXXXXX")
  mkdir "$layer/upper" "$layer/work"
  mount -t overlay overlay -o "lowerdir=$1,upperdir=$layer/upper,workdir=$layer/work" "$rootfs"
}

# with_libraries ROOT PROGRAM...: copies host programs into an image, with what they link.
with_libraries() {
  local root=$1; shift
  { printf '%s\n' "$@"; ldd "$@" 2>/dev/null | grep -o '/[^ :]*\.so[^ :]*'; } | sort -u |
    xargs cp -L --parents -t "$root"
}

# bundle [--OPTION | NAME=VALUE]... -- COMMAND...: see bundle.py.
bundle() {
  python3 "$here/bundle.py" "$rootfs" "$@" >"$work/bundle/config.json"
}
