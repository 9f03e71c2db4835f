# For bench/run on a machine with no GPU: the fake driver, and unless CUDA_IMAGE names one, an image
# laid out as PyTorch's is.

"$top/tests/fake/machine.sh"
fake() { # FOLDER NAME SONAME SOURCE FLAGS...
  mkdir -p "$1"
  cc -w -shared -fPIC -Wl,-soname,"$3" -DVERSION='"580.178.04"' -DCUDA=13000 "$top/tests/fake/$4" -o "$1/$2" "${@:5}"
  [ "$2" = "$3" ] || ln -s "$2" "$1/$3"
}
libraries=/run/nvidia/driver/usr/lib64
fake $libraries libcuda.so.580.178.04 libcuda.so.1 libcuda.c
fake $libraries libnvidia-ml.so.580.178.04 libnvidia-ml.so.1 libnvidia-ml.c
fake $libraries libnvidia-ptxjitcompiler.so.580.178.04 libnvidia-ptxjitcompiler.so.1 library.c
mkdir /sys/module/nvidia
echo 580.178.04 >/sys/module/nvidia/version
echo 0 90 14 -1 >/run/fake/gpus
mknod -m 666 /dev/nvidia0 c 195 0

[ -z "${CUDA_IMAGE:-}" ] || return 0
cuda_image=$disk/image image_path=/usr/bin
site=$cuda_image/usr/lib/python3.12/site-packages
mkdir -p "$cuda_image"/{etc,usr/bin}
with_libraries "$cuda_image" /bin/sh
cp /bin/sh "$cuda_image/usr/bin/python3"
for name in cudart cublas cublasLt cufft curand cusolver cusparse nvrtc nvJitLink cupti cudnn nccl; do
  fake "$site/nvidia/cu13/lib" lib$name.so.13 lib$name.so.13 library.c
done
fake "$site/torch/lib" libtorch_cuda.so libtorch_cuda.so library.c -Wl,--no-as-needed,-rpath,'$ORIGIN/../../nvidia/cu13/lib' "$site"/nvidia/cu13/lib/*
PATH=$PATH:/sbin ldconfig -r "$cuda_image"
