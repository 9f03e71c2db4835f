//! NVIDIA's real toolkit, where it is installed. tests/gpu/run has the orders that need a GPU.

use crate::harness::*;
use crate::machine;

fn find(program: &str) -> Option<String> {
    let path = Some(try_sh(format!("command -v {program}")).out.trim().to_owned())
        .filter(|path| !path.is_empty());
    if path.is_none() {
        skip(&format!("NVIDIA's {program} is not on PATH"), false);
    }
    path
}

#[test]
fn before_and_after_nvidias_cdi_hooks() {
    let machine = machine!("runc");
    let Some(cdi_hook) = find("nvidia-cdi-hook") else { return };
    machine.store(R595);
    let with_nvidia = |bundle: Bundle| {
        let files = ["libcuda", "libnvidia-ptxjitcompiler", "libnvidia-ml"]
            .map(|name| format!("{name}.so.{}", R580.0));
        let mounted = files.iter().fold(bundle.devices(&[0]), |bundle, file| {
            bundle.volume(
                &format!("{DRIVER_ROOT}/usr/lib64/{file}"),
                &format!("/host/{file}"),
                &["ro"],
            )
        });
        mounted
            .env("NVIDIA_VISIBLE_DEVICES=void")
            .hook(
                "createContainer",
                &[&cdi_hook, "enable-cuda-compat", "--host-driver-version=580.178.04"],
            )
            .hook("createContainer", &[&cdi_hook, "update-ldcache", "--folder", "/host"])
            .env("NVIDIA_DRIVER_CAPABILITIES=all")
            .hook("createContainer", &[&cdi_hook, "update-application-profile"])
    };
    for read_only in [false, true] {
        for (variable, expected) in [("A=b", R580), ("NVIDIA_REQUIRE_CUDA=cuda>=13.2", R595)] {
            // NVIDIA's hook would switch this compat on, though it lacks its JIT compiler.
            let images =
                [(); 2].map(|()| Image::new().compat(R595).sh(format!("rm .{COMPAT}/*ptxjit*")));
            for bundle in [images[0].plain().hook("prestart", &[HOOK, "hook"]), images[1].wrapped()]
            {
                with_nvidia(bundle)
                    .set("root.readonly", read_only.into())
                    .env(variable)
                    .run(DRIVER)
                    .prints(&[&loads(expected, R580)]);
            }
        }
    }
}

#[test]
fn nvidias_runtime_takes_the_wrapper_as_its_low_level_runtime() {
    let machine = machine!("runc");
    let Some(runtime) = find("nvidia-container-runtime") else { return };
    machine.cudagate("install --engine nvidia").prints(&[]);
    let image = Image::new().compat(R550).indexed(COMPAT);
    image.plain().devices(&[0]).runtime(&runtime).run(DRIVER).prints(&[&loads(R580, R580)]);
}
