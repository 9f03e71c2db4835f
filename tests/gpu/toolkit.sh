# NVIDIA's container toolkit, where it is installed. /etc must be private before this is used.

have_toolkit() {
  for program in nvidia-ctk nvidia-cdi-hook nvidia-container-runtime nvidia-container-runtime-hook; do
    command -v $program >/dev/null || return
  done
}

# configure_toolkit FOLDER: sets it up for the driver whose libraries are in FOLDER, and writes
# its CDI file to $work/nvidia.json.
configure_toolkit() {
  mkdir -p /etc/nvidia-container-runtime
  cat >/etc/nvidia-container-runtime/config.toml <<END
[nvidia-container-cli]
load-kmods = false
ldconfig = "@$(command -v ldconfig.real || command -v ldconfig)"

[nvidia-container-runtime]
runtimes = ["$(command -v runc)"]

[nvidia-ctk]
path = "$(command -v nvidia-ctk)"
END
  nvidia-ctk --quiet cdi generate --format json --library-search-path "$1" \
    --nvidia-cdi-hook-path "$(command -v nvidia-cdi-hook)" --output "$work/nvidia.json" 2>/dev/null
}
