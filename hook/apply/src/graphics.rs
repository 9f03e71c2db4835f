//! What EGL, Vulkan and GBM need besides the driver's libraries and data files. A workload starts
//! without any of it, so a place that cannot take something is no reason to stop it.

use super::Target;
use super::mounter::Mounter;
use cudagate_formats::ImagePath;
use cudagate_image::ldconf;
use cudagate_system::files;

const BY_PATH: &str = "/dev/dri/by-path";
const PROFILE: &str = "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf";
pub const ALLOCATOR: &str = "libnvidia-allocator.so.1";

pub fn provide(target: &Target<'_>, mounter: &mut Mounter<'_>) {
    link_drm_nodes(target, mounter);
    let has = |soname: &str| {
        target.node.driver_files.libraries.iter().any(|library| library.soname == soname)
    };
    if has("libEGL_nvidia.so.0") {
        hide_other_gpus(target, mounter);
    }
    if has(ALLOCATOR)
        && let Some(folder) =
            ldconf::glibc_defaults(&mounter.view, target.reader().platform).first()
    {
        let library = mounter.work_path.join("libnvidia-allocator.so");
        _ = mounter.link(&folder.join("gbm/nvidia-drm_gbm.so"), library.as_bytes());
    }
}

/// Compositors find a GPU's DRM nodes by its PCI address.
fn link_drm_nodes(target: &Target<'_>, mounter: &mut Mounter<'_>) {
    if mounter.view.folder("/dev/dri").is_none() {
        return;
    }
    for link in target.node.driver_files.places(BY_PATH).flat_map(|place| files::list(&place)) {
        let Ok(destination) = link.read_link() else { continue };
        let name = files::name(&destination);
        if mounter.view.file(format!("/dev/dri/{name}")).is_some() {
            _ = mounter.link(
                &ImagePath::new(BY_PATH).join(files::name(&link)),
                format!("../{name}").as_bytes(),
            );
        }
    }
}

/// EGL and Vulkan otherwise try every GPU that the kernel module has.
fn hide_other_gpus(target: &Target<'_>, mounter: &mut Mounter<'_>) {
    let given = target.devices().iter().filter(|node| cudagate_node::kernel::is_gpu(node));
    let mask = given.fold(0u64, |mask, node| mask | 1u64.checked_shl(node.minor).unwrap_or(0));
    // The driver's parser takes the number in hexadecimal, which JSON has not.
    let profile = format!(
        r#"{{ "rules": [{{ "pattern": [], "profile": "cudagate" }}], "profiles": [{{ "name": "cudagate", "settings": ["EGLVisibleDGPUDevices", {mask:#x}] }}] }}"#
    );
    // A real file, because NVIDIA's own hook fails on a link or a mount in its place.
    if mask != 0 && mounter.view.text(PROFILE) != profile {
        _ = mounter.replace(&ImagePath::new(PROFILE), profile.as_bytes());
    }
}
