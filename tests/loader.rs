//! The loader model and the cache writer, against the real loaders and ldconfig.

use crate::check::check;
use crate::harness::*;
use crate::machine;
use cudagate_formats::ldcache::LdCache;
use cudagate_formats::platform::Platform;

/// Prints the file behind libcudart.so.12, which reaches it through libmiddle.so.
const MAIN: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main() { Dl_info info; dladdr(dlsym(RTLD_DEFAULT, "fake_version"), &info); puts(realpath(info.dli_fname, 0)); }"#;

const FOLDERS: [&str; 8] = [
    "/a",
    "/b",
    "/c",
    "/app",
    "/app/lib",
    "/usr/lib",
    "/a/glibc-hwcaps/x86-64-v2",
    "/b/glibc-hwcaps/x86-64-v2",
];
const PATHS: [&str; 8] =
    ["/a", "/b:/a", "/c:/b", "$ORIGIN", "${ORIGIN}/lib:/c", "$ORIGIN/../b", "/none::/a", "/link"];

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn search_path(&mut self) -> String {
        let tag = ["", "", "--disable-new-dtags", "--enable-new-dtags"][self.below(4)];
        if tag.is_empty() {
            String::new()
        } else {
            format!("'-Wl,{tag},-rpath,{}'", PATHS[self.below(PATHS.len())])
        }
    }
}

fn agrees_on_generated_layouts(compiler: &str, base: impl Fn() -> Image, layouts: u64) {
    let runtime = plain_library("libcudart.so.12", "x");
    let mut routes = std::collections::BTreeSet::new();
    for seed in 0..layouts {
        let mut dice = Dice(seed);
        let mut script = format!(
            "mkdir -p .{}; ln -s /c link; echo '' | {compiler} -xc - -shared -nostdlib -Wl,--no-as-needed -xnone {1} {2} -Wl,-soname,libmiddle.so -o usr/lib/libmiddle.so
             {compiler} main.c -Wl,--no-as-needed,-rpath-link,$(dirname {1}) usr/lib/libmiddle.so {3} -ldl -o app/main\n",
            FOLDERS.join(" ."), runtime.display(), dice.search_path(), dice.search_path()
        );
        for folder in FOLDERS {
            let file = format!(".{folder}/libcudart.so.12");
            script += &match dice.below(16) {
                0..=6 => format!("cp {} {file}\n", runtime.display()),
                // For another machine.
                7 | 8 if compiler == "cc" => format!(
                    "cp {} {file}; printf '\\x15' | dd of={file} bs=1 seek=18 conv=notrunc status=none\n",
                    runtime.display()
                ),
                _ => String::new(),
            };
        }
        if compiler == "cc" {
            script += &format!(
                "echo {} >etc/ld.so.conf.d/a.conf; usr/sbin/ldconfig -r .\n",
                FOLDERS[dice.below(3)]
            );
            script +=
                if dice.below(12) == 0 { "echo /c/libcudart.so.12 >etc/ld.so.preload" } else { "" };
        }
        let variable = match dice.below(8) {
            0..=2 => format!("LD_LIBRARY_PATH={}", PATHS[dice.below(PATHS.len())]),
            3 if compiler == "cc" => "LD_PRELOAD=/b/libcudart.so.12".into(),
            _ => "A=b".into(),
        };
        let image = base().file("/main.c", MAIN).sh(&script);
        let bundle = image.plain().env(&variable).set("process.cwd", "/app/lib".into());
        let facts = bundle.check("/app/main", "--explain").json();
        let found = &facts["input"]["image"]["program"]["objects"]
            .as_array()
            .unwrap()
            .iter()
            .find_map(|object| object.get("links"))
            .unwrap()[0]["found"];
        assert_eq!(
            found["path"].as_str().unwrap_or(""),
            bundle.run("/app/main").out.trim(),
            "seed {seed}: {variable}\n{script}"
        );
        routes.insert(found["route"].to_string());
    }
    assert!(routes.len() >= if compiler == "cc" { 6 } else { 4 }, "{routes:?}");
}

#[test]
fn the_model_finds_what_glibc_loads() {
    let _machine = machine!("runc");
    agrees_on_generated_layouts("cc", Image::new, 80);
}

#[test]
fn the_model_finds_what_musl_loads() {
    let _machine = machine!("runc", "musl-gcc");
    agrees_on_generated_layouts(
        "musl-gcc",
        || Image::empty().sh("mkdir lib; cp -L /lib/ld-musl-*.so.1 lib"),
        30,
    );
}

#[test]
fn a_rewritten_cache_reads_as_ldconfigs_own() {
    let _machine = machine!("runc");
    let names = [
        "libz9.so.1",
        "libz10.so.1",
        "libz.so.10",
        "libz.so.9",
        "libZ.so.1",
        "libz-a.so.1",
        "libé.so.1",
    ];
    let image = names.iter().fold(Image::new(), |image, name| {
        image.copy(plain_library(name, "plain"), &format!("/extra/{name}"))
    });
    let image = image
        .copy(
            plain_library(names[0], "tuned"),
            &format!("/extra/glibc-hwcaps/x86-64-v2/{}", names[0]),
        )
        .indexed("/extra");
    let entries = || {
        image
            .plain()
            .run("ldconfig -p")
            .out
            .lines()
            .filter(|line| line.contains("=>"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let loaded = || image.plain().run(&format!("report {}", names.join(" "))).out;
    let (listed, found) = (entries(), loaded());
    assert!(!found.contains("missing"));

    for format in ["new", "compat"] {
        sh(format!("{0}/usr/sbin/ldconfig -r {0} -c {format}", image.root.display()));
        let cache = LdCache::parse(
            std::fs::read(image.path("/etc/ld.so.cache")).unwrap(),
            Platform::NATIVE,
        )
        .unwrap();
        assert!(names.iter().all(|name| {
            cache.named(name.as_bytes()).any(|entry| entry.path.ends_with(name.as_bytes()))
        }));
        let mut shuffled: Vec<_> = cache.entries().collect();
        shuffled.sort_by_key(|entry| entry.name.len());
        write(image.path("/etc/ld.so.cache"), cache.write(shuffled).unwrap());
        assert_eq!((entries(), loaded()), (listed.clone(), found.clone()), "{format}");
    }
}

#[test]
fn imports_are_told_apart_as_the_linker_made_them() {
    crate::needs!("cc");
    let source = "int cuInit(), cuDeviceGet(), cuDeviceGetCount() __attribute__((weak)); void *taken = cuDeviceGet; int main() { return cuInit() + cuDeviceGetCount(); }";
    for (flag, eager, lazy) in [
        ("lazy", vec!["cuDeviceGet"], vec!["cuInit"]),
        ("now", vec!["cuDeviceGet", "cuInit"], vec![]),
    ] {
        let image = Image::empty().sh(format!(
            "echo '{source}' | cc -w -xc - -L{} -lcuda -Wl,-z,{flag} -o app",
            R580.compat().display()
        ));
        let facts = check(&image, "--driver 580.95.05 --gpu sm_90 --json --explain -- /app").json();
        assert_eq!(
            facts["input"]["image"]["program"]["objects"][0]["imports"],
            serde_json::json!({ "eager": eager, "lazy": lazy, "weak": ["cuDeviceGetCount"] })
        );
    }
}
