//! The driver API and NVML symbols that a file imports and exports.

use super::dynamic::Dynamic;
use super::{Bytes, Elf, LE, until_nul};
use object::elf::{self, Rela64, Sym64};
use object::{LittleEndian, U32};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ops::Range;

/// A string table up to this size is read whole. A driver library's is a tenth of it. Of a larger
/// one only the imports are read, and only if the file links a driver library.
const SMALL_TABLE: u64 = 256 << 10;
const MAX_TABLE: usize = 8 << 20;
const MAX_NAME: usize = 96;
const MAX_NAMES_READ_SINGLY: usize = 32_768;
/// libcuda exports about a quarter of this.
const MAX_SYMBOLS: usize = 4096;

/// A set of names as one string, which a cache entry can hand back without a thousand allocations.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbols(String);

impl Symbols {
    pub fn contains(&self, name: &str) -> bool {
        let all = self.0.as_bytes();
        memchr::memmem::find_iter(all, name).any(|start| {
            (start == 0 || all[start - 1] == b' ')
                && all.get(start + name.len()).is_none_or(|next| *next == b' ')
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// `cuInit` or `nvmlInit`, but not `cudaMalloc`, nor libcufile's `cuFileRead`.
fn driver_name(bytes: &[u8]) -> Option<&str> {
    let rest = bytes.strip_prefix(b"cu").or(bytes.strip_prefix(b"nvml"))?;
    let name = until_nul(&bytes[..bytes.len().min(MAX_NAME)]);
    let fits = rest.first()?.is_ascii_uppercase()
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    str::from_utf8(name).ok().filter(|name| fits && !name.starts_with("cuFile"))
}

pub fn read(
    file: &impl Bytes,
    dynamic: &Dynamic<'_>,
    section: Option<Range<u64>>,
    elf: &mut Elf,
) -> Option<()> {
    let (strings, size) = (dynamic.offset(elf::DT_STRTAB)?, dynamic.value(elf::DT_STRSZ)?);
    let table = (size <= SMALL_TABLE).then(|| file.up_to(strings, size as usize));
    let links_driver = elf
        .needed
        .iter()
        .any(|name| name.starts_with("libcuda.so") || name.starts_with("libnvidia-ml.so"));
    if table.is_none() && !links_driver {
        return None;
    }
    let word = |tag, index: u64| {
        let words =
            file.records::<U32<LittleEndian>>(dynamic.offset(tag)?.checked_add(4 * index)?, 1, 4)?;
        Some(u64::from(words.first()?.get(LE)))
    };
    let all =
        section.map(|section| (section.end - section.start) / 24).or_else(|| word(elf::DT_HASH, 1));
    // GNU hash tables put the undefined symbols first, and say how many there are.
    let undefined = || word(elf::DT_GNU_HASH, 1);
    let count = if table.is_some() { all.or_else(undefined) } else { undefined().or(all) }?;
    let symbols =
        file.records::<Sym64<LittleEndian>>(dynamic.offset(elf::DT_SYMTAB)?, count, MAX_TABLE)?;

    let (mut imports, mut exports, mut read_singly) = (Vec::new(), Vec::new(), 0);
    for (index, symbol) in (0..).zip(&symbols) {
        let (at, imported) = (symbol.st_name.get(LE), symbol.st_shndx.get(LE) == elf::SHN_UNDEF);
        let name = match &table {
            Some(table) => table.get(at as usize..).and_then(driver_name).map(str::to_owned),
            None if imported && read_singly < MAX_NAMES_READ_SINGLY => {
                read_singly += 1;
                driver_name(&file.up_to(strings.saturating_add(at.into()), MAX_NAME))
                    .map(str::to_owned)
            }
            None => None,
        };
        match name {
            Some(_) if imports.len() + exports.len() >= MAX_SYMBOLS => return None,
            Some(name) if imported => {
                imports.push((index, symbol.st_bind() == elf::STB_WEAK, name))
            }
            Some(name) => exports.push(name),
            None => {}
        }
    }
    exports.sort();
    elf.exports = (table.is_some() && all.is_some()).then(|| Symbols(exports.join(" ")));

    let lazy = if imports.is_empty() { HashSet::new() } else { lazily_bound(file, dynamic) };
    imports.sort_by(|a, b| a.2.cmp(&b.2));
    for (index, weak, name) in imports {
        match (weak, lazy.contains(&index)) {
            (true, _) => elf.imports.weak.push(name),
            (false, true) => elf.imports.lazy.push(name),
            (false, false) => elf.imports.eager.push(name),
        }
    }
    Some(())
}

/// The symbols that only the procedure linkage table refers to, in a file that does not bind now.
fn lazily_bound(file: &impl Bytes, dynamic: &Dynamic<'_>) -> HashSet<u32> {
    let referenced = |table, size, skip: u64| -> Option<HashSet<u32>> {
        let count = (dynamic.value(size)? / 24).checked_sub(skip)?;
        let start = dynamic.offset(table)?.checked_add(skip * 24)?;
        let relocations = file.records::<Rela64<LittleEndian>>(start, count, MAX_TABLE)?;
        Some(relocations.iter().map(|relocation| relocation.r_sym(LE, false)).collect())
    };
    if dynamic.binds_now() {
        return HashSet::new();
    }
    let called = referenced(elf::DT_JMPREL, elf::DT_PLTRELSZ, 0).unwrap_or_default();
    let relative = dynamic.value(elf::DT_RELACOUNT).unwrap_or(0);
    &called - &referenced(elf::DT_RELA, elf::DT_RELASZ, relative).unwrap_or_default()
}
