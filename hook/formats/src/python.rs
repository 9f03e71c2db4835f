//! The imports of a Python source file, and the names in a distribution's metadata.

const MAX_IMPORTS: usize = 256;
/// What lets a file run code that its imports do not name.
const DYNAMIC: [&str; 10] = [
    "importlib",
    "__import__",
    "runpy",
    "subprocess",
    "ctypes",
    "os.exec",
    "os.system",
    "os.spawn",
    "exec(",
    "eval(",
];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Source {
    pub imports: Vec<Import>,
    pub is_dynamic: bool,
    pub is_empty: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Import {
    /// Dotted. A relative one begins with its dots.
    pub module: String,
    /// Whether it stands outside every function, `if` and `try`.
    pub is_unconditional: bool,
}

/// The text without comments and the insides of strings, with a statement on each line.
fn statements(text: &str) -> String {
    let (mut code, mut rest, mut depth) = (String::new(), text, 0usize);
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        match c {
            '#' => length = rest.find('\n').unwrap_or(rest.len()),
            '"' | '\'' => {
                let quote = ["\"\"\"", "'''"]
                    .into_iter()
                    .find(|triple| rest.starts_with(triple))
                    .unwrap_or(&rest[..1]);
                let bytes = rest.as_bytes();
                length = quote.len();
                while length < bytes.len() && !bytes[length..].starts_with(quote.as_bytes()) {
                    length += if bytes[length] == b'\\' { 2 } else { 1 };
                }
                length = (length + quote.len()).min(bytes.len());
                code.push('"');
            }
            '\\' if rest[1..].starts_with('\n') => length = 2,
            '\n' if depth > 0 => code.push(' '),
            _ => {
                depth = depth.saturating_add_signed(
                    isize::from("([{".contains(c)) - isize::from(")]}".contains(c)),
                );
                code.push(c);
            }
        }
        rest = &rest[length..];
    }
    code
}

pub fn read(text: &str) -> Source {
    let code = statements(text.trim_start_matches('\u{feff}'));
    let mut imports = Vec::new();
    for line in code.lines() {
        let is_unconditional =
            !line.starts_with([' ', '\t']) && !line.split(';').next().unwrap_or("").contains(':');
        for statement in line.split([';', ':']).map(str::trim) {
            let modules = match statement.split_once(char::is_whitespace) {
                Some(("import", list)) => list,
                Some(("from", rest)) if rest.contains("import") => {
                    rest.split_whitespace().next().unwrap_or("")
                }
                _ => continue,
            };
            let names = modules.split(',').filter_map(|module| module.split_whitespace().next());
            let names = names.filter(|name| name.len() < 256).take(MAX_IMPORTS - imports.len());
            imports.extend(names.map(|name| Import { module: name.to_owned(), is_unconditional }));
        }
    }
    let is_dynamic = imports.len() == MAX_IMPORTS || DYNAMIC.iter().any(|word| code.contains(word));
    Source { imports, is_dynamic, is_empty: code.trim().is_empty() }
}

/// A distribution's name as pip compares it.
pub fn normal_name(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '.'], "-")
}

/// The distributions that a `METADATA` file requires, each with whether it is only for an extra or
/// for some platforms.
pub fn requirements(metadata: &str) -> impl Iterator<Item = (String, bool)> {
    let headers = metadata.lines().take_while(|line| !line.is_empty());
    headers.filter_map(|line| line.strip_prefix("Requires-Dist:")).filter_map(|value| {
        let name = value
            .trim()
            .split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c))
            .next()?;
        Some((normal_name(name), value.contains(';')))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_told_from_text_and_by_their_place() {
        let text = "\u{feff}'''\nimport no\n'''\nimport a.b as c, d # import no\r\nfrom e import (f,\n  g)\nx = \"\\\"; import no\"\ntry: import h\nif x:\n    from .i import j\nimport k; import l\n";
        let found: Vec<_> = read(text)
            .imports
            .into_iter()
            .map(|import| (import.module, import.is_unconditional))
            .collect();
        let expected = [
            ("a.b", true),
            ("d", true),
            ("e", true),
            ("h", false),
            (".i", false),
            ("k", true),
            ("l", true),
        ];
        assert_eq!(found, expected.map(|(name, is_top)| (name.to_owned(), is_top)));
        assert!(
            read("import os\nos.execvp('a')").is_dynamic && !read("print('subprocess')").is_dynamic
        );
    }

    #[test]
    fn requirements_end_with_the_headers() {
        let text = "Name: a\nRequires-Dist: Foo_Bar>=1\nRequires-Dist: c[d]; extra == 'e'\n\nRequires-Dist: no\n";
        assert_eq!(
            Vec::from_iter(requirements(text)),
            [("foo-bar".into(), false), ("c".into(), true)]
        );
    }
}
