# shellcheck shell=bash disable=SC2154,SC2016 # tests/gpu/run sets the variables, and the scripts are for the container
# Workloads behind scripts, plug-ins and Python packages. Sourced by tests/gpu/run.

script() { printf '#!/bin/sh\n%s\n' "$1" >"$rootfs/start"; chmod +x "$rootfs/start"; }
passes_on='script "exec \"\$@\""'
plug_in="install -D $files/opener $rootfs/opt/server/server; cp $files/twice-ptx.so $rootfs/opt/server/libbackend.so"

store "$work/store"
both "sh -c with a variable, PTX 9.2" '^222 ' : -- /bin/sh -c '/app/twice-ptx --port ${PORT:-80}'
both "a plug-in in the program's folder, PTX 9.2" '^222 ' "$plug_in" -- /opt/server/server
store ""
overlay "$small"; eval "$passes_on"; by_hand; expect "a script and no code, without cudagate" '^209 ' --devices -- /start /app/twice-sm75
overlay "$small"; eval "$passes_on"; expect "a script and no code" 'refused.{0,24}no-gpu-code' "${hook[@]}" -- /start /app/twice-sm75
overlay "$small"; eval "$passes_on"; expect "a script, native code and a strict declaration" '^0 ok' "${hook[@]}" "$declared" -- /start /app/twice
both "a script that exports old compat" '^803 ' 'old_compat /opt/old; script "export LD_LIBRARY_PATH=/opt/old; exec /app/twice"' -- /start

# quiet NAME ARGUMENTS...: it runs, and cudagate warns of nothing.
quiet() {
  expect "$1" '^0 ok' "${hook[@]}" "${official[@]}" "${@:2}"
  expect_no_warning "$1"
}

for library in cufft cublas curand cusparse cusolver; do
  real; cc -o "$rootfs/toolkit-user" "$here/toolkit-user.c" "-L$cuda_image/usr/local/cuda/lib64" "-l$library" "-DLIBRARY=$library"
  quiet "a host-only program that calls $library, beside Python" -- /toolkit-user
done

# package EXTENSION: a Python package beside PyTorch, with that one extension.
package() {
  real
  local site; site=$(PATH=$image_path python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  install -D "$files/$1" "$rootfs$site/twice/_kernels.so"
  echo 'import ctypes; ctypes.CDLL(__file__.replace("__main__.py", "_kernels.so")).main()' >"$rootfs$site/twice/__main__.py"
}
store "$work/store"
package twice-ptx.so; by_hand; expect "an extension with PTX 9.2, without cudagate" '^222 ' --devices "${official[@]}" -- python3 -m twice
package twice-ptx.so; expect "an extension with PTX 9.2" '^0 ok' "${hook[@]}" "${official[@]}" -- python3 -m twice
package twice-sm75.so; by_hand; expect "an extension with no code, without cudagate" '^209 ' --devices "${official[@]}" -- python3 -m twice
package twice-sm75.so; expect "an extension with no code" 'refused.{0,24}no-gpu-code' "${hook[@]}" "${official[@]}" -- python3 -m twice
