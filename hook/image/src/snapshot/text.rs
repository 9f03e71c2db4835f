//! The texts that an inspection may read, cut down to the parts that it goes by.

use cudagate_formats::{ImagePath, catalog, ldcache, python, shell};
use cudagate_sdk::file_name;

#[derive(Clone, Copy)]
pub enum Kind {
    Whole,
    /// The same, unless it turns out to be binary.
    Text,
    Script,
    Python,
    /// Of a package in a site only the libraries that it names count.
    PackageStart,
    Record,
    Metadata,
    CondaRecord,
    DpkgList,
    DpkgStatus,
}

fn may_be_binary(path: &str) -> bool {
    path.contains(".so") || (path.contains("bin") && !file_name(path).contains('.'))
}

fn lines(text: &str, keep: impl FnMut(&&str) -> bool) -> String {
    text.lines().filter(keep).flat_map(|line| [line, "\n"]).collect()
}

/// Source with the same imports, and nothing else.
fn imports_of(text: &str) -> String {
    let source = python::read(text);
    let line = |import: &python::Import| {
        format!("{}import {}\n", if import.is_unconditional { "" } else { " " }, import.module)
    };
    let rest = match (source.is_dynamic, source.is_empty) {
        (true, _) => "runpy\n",
        (_, false) => "pass\n",
        _ => "",
    };
    source.imports.iter().map(line).collect::<String>() + rest + &libraries_in(text)
}

fn libraries_in(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c));
    words
        .filter(|word| catalog::is_toolkit_library(word))
        .take(64)
        .map(|name| format!("# {name}\n"))
        .collect()
}

impl Kind {
    pub fn of(path: &ImagePath, size: u64, start: &[u8]) -> Option<Self> {
        let (whole, name, folder) = (path.to_string(), path.name(), path.parent());
        let is_in_site = whole.contains("-packages/");
        let is_data = is_in_site
            || ["/include/", "/share/", "/lib/python", "/.git/", "/node_modules/", "/conda/pkgs/"]
                .iter()
                .any(|part| whole.contains(part));
        let end = name.rsplit_once('.').map(|(_, end)| end);
        let (kind, limit) = match (name, end) {
            ("ld.so.cache", _) => (Self::Whole, ldcache::MAX_SIZE),
            ("RECORD", _) => (Self::Record, 8 << 20),
            ("METADATA", _) => (Self::Metadata, 8 << 20),
            (_, Some("json")) if folder.name() == "conda-meta" => (Self::CondaRecord, 8 << 20),
            (_, Some("list")) if whole.starts_with("/var/lib/dpkg/") => (Self::DpkgList, 8 << 20),
            _ if whole == "/var/lib/dpkg/status" => (Self::DpkgStatus, 8 << 20),
            _ if whole.starts_with("/var/")
                && !whole.starts_with("/var/www/")
                && !start.starts_with(b"#!")
                || whole.starts_with("/var/lib/dpkg/") =>
            {
                return None;
            }
            ("__init__.py", _) if folder.parent().name().ends_with("-packages") => {
                (Self::PackageStart, 1 << 20)
            }
            _ if start.starts_with(b"#!") && !(is_data && end == Some("py")) => {
                (Self::Script, 4 << 20)
            }
            (_, Some("sh" | "bash")) => (Self::Text, shell::MAX_SCRIPT),
            _ if is_data => return None,
            (_, Some("py")) => (Self::Python, 4 << 20),
            (_, None | Some("conf" | "cfg" | "ini" | "env" | "path" | "preload" | "bashrc")) => {
                (Self::Text, 64 << 10)
            }
            _ if name.starts_with('.') => (Self::Text, 64 << 10),
            _ => return None,
        };
        (size <= limit as u64).then_some(kind)
    }

    pub fn reduce(self, path: &ImagePath, bytes: &[u8]) -> Option<Vec<u8>> {
        let text = String::from_utf8_lossy(bytes);
        let reduced = match self {
            Self::Whole => return Some(bytes.to_vec()),
            // What holds keys and passwords steers no launch.
            Self::Text if path.name().contains("shadow") || text.contains("PRIVATE KEY-----") => {
                return None;
            }
            Self::Text => return (!bytes.contains(&0)).then(|| bytes.to_vec()),
            Self::Script => match text.lines().next().unwrap_or("") {
                first if first.contains("python") => format!("{first}\n{}", imports_of(&text)),
                first if first.contains("sh") && bytes.len() <= shell::MAX_SCRIPT => {
                    return Some(bytes.to_vec());
                }
                // A shell must not take it for an empty script.
                first => format!("{first}\n("),
            },
            Self::Python => imports_of(&text),
            Self::PackageStart => libraries_in(&text),
            Self::Record => {
                let (files, mut tops) = (
                    text.lines().filter_map(|line| line.split(',').next()),
                    std::collections::HashSet::new(),
                );
                files
                    .filter(|file| {
                        tops.insert(file.split(['/', '.']).next()) || may_be_binary(file)
                    })
                    .flat_map(|file| [file, "\n"])
                    .collect()
            }
            Self::Metadata => lines(text.replace('\r', "").split("\n\n").next()?, |line| {
                line.starts_with("Requires-Dist:")
            }),
            Self::CondaRecord => {
                let mut files: Vec<String> = serde_json::from_value(
                    serde_json::from_str::<serde_json::Value>(&text).ok()?.get_mut("files")?.take(),
                )
                .ok()?;
                files.retain(|file| may_be_binary(file) && !file.contains("-packages/"));
                serde_json::json!({ "files": files }).to_string()
            }
            Self::DpkgList => lines(&text, |line| may_be_binary(line)),
            Self::DpkgStatus => lines(&text, |line| {
                line.is_empty() || line.starts_with("Package:") || line.starts_with("Version:")
            }),
        };
        Some(reduced.into_bytes())
    }
}
